//! A Slurm cluster of one machine, with a munge key and socket of its own.

use std::process::Command;

use crate::harness::*;

pub(crate) struct Cluster {
    /// Declared first, so that they are gone before their folder is.
    daemons: Vec<Started>,
    pub(crate) machine: Machine,
}

impl Cluster {
    pub(crate) fn start(processors: usize) -> Self {
        let mut machine = Machine::new("cluster");
        let folder = machine.path("slurm");
        let at = folder.display();
        machine.write("slurm/slurm.conf", &format!(
            "ClusterName=test\nSlurmctldHost=localhost\nSlurmUser=nobody\nSlurmdUser=nobody\nAuthInfo=socket={at}/munge\n\
             StateSaveLocation={at}\nSlurmdSpoolDir={at}/spool\nSlurmctldPidFile={at}/slurmctld.pid\n\
             SlurmdPidFile={at}/slurmd.pid\nProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\n\
             SlurmdParameters=config_overrides\nSelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\n\
             MailProg=/bin/true\nNodeName=node NodeAddr=127.0.0.1 CPUs={processors}\nPartitionName=all Nodes=node Default=YES\n"
        ));
        machine.env.push(("SLURM_CONF".into(), format!("{at}/slurm.conf")));
        let mut cluster = Self { daemons: Vec::new(), machine };

        cluster.run(&format!("/usr/sbin/mungekey --create --keyfile={at}/key"));
        cluster.daemon(&format!(
            "munged --foreground --force --key-file={at}/key --socket={at}/munge --pid-file={at}/munge.pid --seed-file={at}/seed"
        ));
        eventually(|| (folder.join("munge").exists(), cluster.logs()), |(is_up, _)| *is_up);
        cluster.daemon("slurmctld -D");
        cluster.daemon("slurmd -D -N node");
        let state = || {
            Started::new(&mut cluster.command("sinfo --noheader --format=%T"), b"").finish().stdout
        };
        eventually(|| (state(), cluster.logs()), |(state, _)| state == "idle\n");
        cluster
    }

    #[track_caller]
    pub(crate) fn run(&self, line: &str) -> String {
        Started::new(&mut self.command(line), b"").finish().exited(0).stdout
    }

    fn daemon(&mut self, line: &str) {
        self.daemons.push(Started::new(&mut self.command(&format!("/usr/sbin/{line}")), b""));
    }

    fn command(&self, line: &str) -> Command {
        let words = shlex::split(line).unwrap();
        let mut command = self.machine.program(&words[0]);
        command.args(&words[1..]);
        command
    }

    fn logs(&self) -> Vec<String> {
        self.daemons.iter().map(Started::stderr).collect()
    }
}

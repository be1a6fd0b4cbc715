//! The system calls that are refused in a sandbox: they reach past its namespaces, or into much of the kernel.

use std::collections::BTreeMap;

use seccompiler::SeccompCmpArgLen::Dword;
use seccompiler::SeccompCmpOp::{Eq, Ne};
use seccompiler::{
    BpfProgram, Result, SeccompAction, SeccompCondition, SeccompFilter, SeccompRule, sock_filter,
};

const REFUSED: [libc::c_long; 10] = [
    libc::SYS_add_key,
    libc::SYS_bpf,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_io_uring_setup,
    libc::SYS_keyctl,
    libc::SYS_perf_event_open,
    libc::SYS_request_key,
    libc::SYS_syslog,
    libc::SYS_userfaultfd,
];

/// Others, such as vsock, belong to no network namespace.
const FAMILIES: [libc::c_int; 4] = [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK, libc::AF_UNIX];

/// These type into a terminal.
const REFUSED_IOCTLS: [libc::Ioctl; 2] = [libc::TIOCLINUX, libc::TIOCSTI];

/// On x86-64, each call has a second number with this bit set.
const X32: u32 = 0x4000_0000;

#[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
pub(super) fn apply() -> Result<()> {
    let mut rules = BTreeMap::from_iter(REFUSED.map(|call| (call as i64, Vec::new())));
    let is_other =
        FAMILIES.iter().map(|family| SeccompCondition::new(0, Dword, Ne, *family as u64));
    rules.insert(
        libc::SYS_socket as i64,
        vec![SeccompRule::new(is_other.collect::<std::result::Result<_, _>>()?)?],
    );
    for request in REFUSED_IOCTLS {
        let rule = SeccompRule::new(vec![SeccompCondition::new(1, Dword, Eq, request as u64)?])?;
        rules.entry(libc::SYS_ioctl as i64).or_default().push(rule);
    }
    let (refusal, processor) =
        (SeccompAction::Errno(libc::EPERM as u32), std::env::consts::ARCH.try_into()?);
    let filter = BpfProgram::try_from(SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        refusal.clone(),
        processor,
    )?)?;

    let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let without_x32 = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, X32),
        step(libc::BPF_RET | libc::BPF_K, 0, refusal.into()),
    ];
    seccompiler::apply_filter(&[&without_x32[..], &filter].concat())
}

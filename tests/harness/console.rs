//! `envlink console`, and an HTTP client that sends whatever it is told to.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::{Machine, PATIENCE, Started, eventually, text};

/// Where a console listens, and the origin of its pages.
pub(crate) struct Site {
    pub(crate) host: String,
    pub(crate) origin: String,
}

pub(crate) struct Console {
    pub(crate) process: Started,
    pub(crate) site: Site,
    /// What the link holds.
    pub(crate) key: String,
}

/// A console whose link has been used.
pub(crate) struct Session {
    pub(crate) console: Console,
    pub(crate) authorization: String,
}

pub(crate) struct Answer {
    pub(crate) status: u16,
    /// In lower case.
    pub(crate) headers: String,
    body: BufReader<TcpStream>,
}

impl Console {
    pub(crate) fn of(machine: &Machine) -> Self {
        let process = machine.spawn("console --json");
        let (line, _) =
            eventually(|| (process.stdout(), process.stderr()), |(line, _)| line.ends_with('\n'));
        let started: Value = serde_json::from_str(&line).unwrap();
        let link = text(&started["url"]).strip_prefix("http://").unwrap();
        let (host, key) = link.split_once("/#key=").unwrap();
        Self {
            site: Site { host: host.into(), origin: format!("http://{host}") },
            key: key.into(),
            process,
        }
    }
}

impl std::ops::Deref for Console {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Site {
    /// `line` is a method and a path. `headers` replace those that the console's own page would send,
    /// and an empty value leaves one out.
    pub(crate) fn request(&self, line: &str, headers: &[(&str, &str)], body: &str) -> Answer {
        let (host, length) = (self.origin.split_once("://").unwrap().1, body.len().to_string());
        let usual = [("Host", host), ("Origin", &self.origin), ("Content-Length", &length)];
        let kept = usual.iter().filter(|(name, _)| headers.iter().all(|(own, _)| own != name));
        let sent = kept.chain(headers).filter(|(_, value)| !value.is_empty());
        let sent: String = sent.map(|(name, value)| format!("{name}: {value}\r\n")).collect();

        // HTTP/1.0 has no chunks, so a stream reads as plain lines.
        let mut stream = TcpStream::connect(&self.host).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(format!("{line} HTTP/1.0\r\n{sent}\r\n{body}").as_bytes()).unwrap();
        let mut body = BufReader::new(stream);
        let head = body.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let headers = Vec::from_iter(head).join("\n").to_lowercase();
        Answer { status: headers.split(' ').nth(1).unwrap().parse().unwrap(), headers, body }
    }

    pub(crate) fn exchange(&self, key: &str) -> Answer {
        self.request("POST /session", &[("Authorization", &format!("Bearer {key}"))], "")
    }
}

impl Session {
    pub(crate) fn on(machine: &Machine) -> Self {
        let console = Console::of(machine);
        let answer = console.exchange(&console.key);
        assert_eq!(answer.status, 200);
        Self { authorization: format!("Bearer {}", answer.text()), console }
    }

    pub(crate) fn request(&self, line: &str, headers: &[(&str, &str)], body: &str) -> Answer {
        let headers = [headers, &[("Authorization", &self.authorization)]].concat();
        self.console.request(line, &headers, body)
    }

    /// The stream of the view at `address`, as it stands after the `#`.
    pub(crate) fn follow(&self, address: &str) -> Answer {
        self.request(&format!("GET /live{address}"), &[], "")
    }

    pub(crate) fn html(&self, address: &str) -> String {
        text(&self.follow(address).event()["html"]).into()
    }
}

impl Answer {
    pub(crate) fn text(self) -> String {
        std::io::read_to_string(self.body).unwrap()
    }

    pub(crate) fn event(&mut self) -> Value {
        // Twelve comments that keep the stream alive take a minute.
        let mut lines = self.body.by_ref().lines().map(Result::unwrap).take(24);
        let event = lines.find_map(|line| serde_json::from_str(line.strip_prefix("data:")?).ok());
        event.expect("the view was not sent again")
    }

    /// Reads on to the first event that holds `words`.
    #[track_caller]
    pub(crate) fn until(&mut self, words: &str) -> Value {
        eventually(|| self.event(), |event| event.to_string().contains(words))
    }
}

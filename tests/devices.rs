//! A phone pairs with a code, does what the permission table says, and gets nothing once it is revoked.

use envlink_api::*;
use envlink_client::Client;
use envlink_platform::Home;
use envlink_policy::{Access, Code, GrantChange, RuntimeMode};
use serde_json::{Value, json};

use crate::fake_agent::{FakeAgent, with_agent};
use crate::harness::*;
use crate::repository;

const CONFIG: &str =
    "[console]\npublic_url = 'https://box.example:8443/'\nlisten = '127.0.0.1:0'\n";

struct Phone {
    site: Site,
    token: String,
}

fn site(machine: &Machine) -> Site {
    Site { host: machine.console.clone().unwrap(), origin: "https://box.example:8443".into() }
}

fn code(machine: &Machine, options: &str) -> String {
    text(&machine.json(&format!("device add {options}"))["code"]).into()
}

impl Phone {
    fn paired(machine: &Machine, options: &str) -> Self {
        let answer = site(machine).exchange(&code(machine, options));
        assert_eq!(answer.status, 200);
        Self { site: site(machine), token: answer.text() }
    }

    fn status(&self, line: &str, header: (&str, &str)) -> u16 {
        self.site
            .request(line, &[("Authorization", &format!("Bearer {}", self.token)), header], "")
            .status
    }

    fn html(&self, address: &str) -> Value {
        let login = [("Authorization", &*format!("Bearer {}", self.token))];
        self.site.request(&format!("GET /live{address}"), &login, "").event()["html"].take()
    }

    /// What the page would show of the answer, and whether it was done.
    fn submit(&self, action: &str, form: &str) -> Result<String, String> {
        let login = [("Authorization", &*format!("Bearer {}", self.token))];
        let answer = self.site.request(&format!("POST /do/{action}"), &login, form);
        if answer.status == 200 { Ok(answer.text()) } else { Err(answer.text()) }
    }
}

/// A laptop that serves devices, linked to a box, each with an agent.
fn machines() -> [(Machine, FakeAgent); 2] {
    let (laptop, target) = (with_agent("laptop", CONFIG), with_agent("box", ""));
    laptop.0.link_to(&target.0, "--access full-access --approvals caller --new-repos");
    [laptop, target]
}

#[test]
fn a_code_works_once_however_it_is_typed_and_is_no_session() {
    let mut machine = Machine::with_config("laptop", CONFIG);
    let added = machine.json("device add");
    let code = text(&added["code"]);
    assert_eq!(added["url"], format!("https://box.example:8443/#key={}", code.replace('-', "")));
    let with_code = Phone { site: site(&machine), token: code.replace('-', "") };
    assert_eq!(with_code.status("GET /live/", ("", "")), 401);

    let answer = site(&machine).exchange(&code.to_lowercase().replace('-', " "));
    assert!(answer.status == 200 && !answer.headers.contains("cookie"));
    let token = answer.text();
    assert_eq!(site(&machine).exchange(code).status, 401);
    machine.kill();
    machine.serve();
    assert_says!(Phone { site: site(&machine), token }.html("/"), "Nothing waits");
    assert_has!(machine.json("device list")["devices"], [{ "name": "phone", "paired": true, "mayStart": false }]);
    assert_has!(machine.json("device add"), { "name": "phone-2" });
    assert_has!(machine.fails(3, "device add Phone"), { "code": "request_conflict" });
    assert_says!(machine.ok("device add tablet"), "█");
}

#[test]
fn five_wrong_guesses_end_a_code_and_four_do_not() {
    let machine = Machine::with_config("laptop", CONFIG);
    for (guesses, status) in [(4, 200), (5, 401)] {
        let code = code(&machine, "");
        (0..guesses).for_each(|_| assert_eq!(site(&machine).exchange("AAAA-AAAA").status, 401));
        assert_eq!(site(&machine).exchange(&code).status, status);
    }
    assert_eq!(machine.ok("audit").matches("gave 5 wrong codes").count(), 1);
}

#[test]
fn a_wrong_host_or_origin_a_proxys_word_or_no_token_gets_nothing() {
    let machine = Machine::with_config("laptop", CONFIG);
    let phone = Phone::paired(&machine, "--start");
    for line in ["GET /live/", "POST /do/stop", "POST /session"] {
        for header in [
            ("Host", &*phone.site.host),
            ("Host", "box.example"),
            ("Origin", "http://box.example:8443"),
            ("Origin", "https://box.example"),
            ("Sec-Fetch-Site", "same-site"),
        ] {
            assert_eq!(phone.status(line, header), 403, "{line} with {header:?}");
        }
        let answer = phone.site.request(line, &[("Tailscale-User-Login", "owner@example.com")], "");
        assert_eq!(answer.status, 401, "{line}");
    }
    let owner_token = machine.read("home/state/owner-token");
    assert_eq!(Phone { token: owner_token, ..phone }.status("GET /live/", ("", "")), 401);
}

#[test]
fn revoking_a_device_ends_its_open_page_and_no_others() {
    let machine = Machine::with_config("laptop", CONFIG);
    let (phone, other) = (Phone::paired(&machine, "lost"), Phone::paired(&machine, ""));
    let mut page = phone.site.request(
        "GET /live/audit",
        &[("Authorization", &format!("Bearer {}", phone.token))],
        "",
    );
    page.until("paired with the console");
    machine.ok("device revoke lost");
    assert_eq!(page.until("outage"), json!({ "outage": "locked" }));
    assert_eq!(page.text().trim(), "", "the stream has ended");
    assert_eq!([&phone, &other].map(|own| own.status("POST /do/stop", ("", ""))), [401, 422]);
}

#[test]
fn a_device_attends_to_work_here_and_over_a_link_and_the_audit_log_names_it() {
    let [(laptop, here), (_target, there)] = machines();
    let phone = Phone::paired(&laptop, "pixel");
    for (place, agent) in [("", &here), ("--on box", &there)] {
        let id = laptop.detach(&format!("{place} --project app --mode approval-required work"));
        let turn = agent.turn("work");
        let asked = turn.asks_to_run("make");
        laptop.task_is(&id, "waiting");
        phone.submit("answer", &format!("approval={id}&verdict=allow")).unwrap();
        asked.answer();

        let question = turn.elicits("Which?", json!({ "name": { "type": "string" } }));
        eventually(|| phone.html("/"), |html| text(html).contains("Which?"));
        phone.submit("answer-question", &format!("target={id}&fields=1&text-0=mine")).unwrap();
        assert_has!(question.result(), { "content": { "name": "mine" } });
        phone.submit("send", &format!("target={id}&message=more")).unwrap();
        phone.submit("stop", &format!("target={id}")).unwrap();
        laptop.task_is(&id, "cancelled");
    }
    let log = laptop.json("audit");
    let own = list(&log["entries"]).iter().filter(|entry| entry["actor"] == "device \"pixel\"");
    let once = ["approved", "sent", "sent", "stopped"];
    assert_eq!(
        Vec::from_iter(own.map(|entry| text(&entry["action"]))),
        [&["paired"][..], &once, &once].concat()
    );
}

#[test]
fn only_a_device_that_may_start_runs_commands_proceeds_fetches_or_applies() {
    let [(laptop, here), (target, there)] = machines();
    repository::init(&laptop);
    let (phone, trusted) =
        (Phone::paired(&laptop, "phone"), Phone::paired(&laptop, "trusted --start"));
    for (machine, agent, name) in [(&laptop, &here, "here"), (&target, &there, "there")] {
        let on = format!("--on {}", machine.id());
        let plan = laptop.detach(&format!("{on} --project app --plan think"));
        agent.turn("think").reply("a plan");
        laptop.task_is(&plan, "completed");
        let task = laptop.json(&format!(
            "run {on} --worktree --provider shell --mode full-access 'echo made > {name}'"
        ));
        let (id, commit) = (repository::id(&task), text(&task["changes"]["commit"]));

        for (action, form) in [
            ("fetch", format!("target={id}&path={name}")),
            ("collect", format!("target={id}")),
            ("apply", format!("target={id}&commit={commit}")),
            ("send", format!("target={id}&message=true&sync=yes")),
            ("send", format!("target={id}&message=true")),
            (
                "send",
                format!(
                    "target={}&machine={}&message=true",
                    text(&task["childThreadId"]),
                    machine.id()
                ),
            ),
            ("send", format!("target={plan}&proceed=yes")),
            (
                "start",
                format!(
                    "machine={}&project=app&provider=shell&mode=full-access&task=true",
                    machine.id()
                ),
            ),
        ] {
            assert_says!(phone.submit(action, &form).unwrap_err(), "may not");
            trusted.submit(action, &form).unwrap();
        }
        assert_eq!(laptop.read(&format!("work/{name}")), "made\n");
    }
    assert!(
        !text(&phone.html("/")).contains("New task")
            && text(&trusted.html("/")).contains("New task")
    );
}

#[tokio::test]
async fn no_device_pairs_grants_or_widens() {
    let (machine, guest) = (Machine::with_config("laptop", CONFIG), Machine::start("guest"));
    guest.link_to(&machine, "--access read-only");
    machine.link_to(&guest, "--access read-only");
    let id = machine.detach("--provider shell true");
    let token = Phone::paired(&machine, "--start").token.into();
    let device =
        Client::new(Home::at(&machine.path("home")).unwrap(), Caller::default()).for_device(token);

    let (peer, grant) = (
        || "guest".to_owned(),
        GrantChange { access: Some(Access::FullAccess), ..GrantChange::default() },
    );
    let invite = guest.invite("--access full-access").into();
    let errors = [
        device
            .call(CreateInvite {
                workers: None,
                grant: grant.clone(),
                addresses: vec![],
                valid_for: None,
                mutual: false,
            })
            .await
            .err(),
        device
            .call(RedeemInvite {
                invite,
                label: None,
                addresses: vec![],
                grant: None,
                own_addresses: vec![],
            })
            .await
            .err(),
        device.call(ChangeGrant { peer: peer(), change: grant, if_revision: None }).await.err(),
        device.call(RevokeGrant { peer: peer() }).await.err(),
        device.call(DeleteLink { peer: peer() }).await.err(),
        device.call(ForgetPeer { peer: peer(), force: true }).await.err(),
        device.call(SetSendIgnored { peer: peer(), is_on: true }).await.err(),
        device.call(SetMode { target: id, mode: RuntimeMode::FullAccess }).await.err(),
        device.call(TrustProject { name: "app".into() }).await.err(),
        device.call(AddDevice { name: None, may_start: true }).await.err(),
        device.call(PairDevice { code: code(&machine, "other").into() }).await.err(),
        device.call(RevokeDevice { name: "phone".into() }).await.err(),
    ];
    assert_eq!(errors.map(|error| Some(error?.code)), [Some(Code::CapabilityDenied); 12]);
}

#[test]
fn a_task_cannot_add_a_device() {
    let machine = Machine::with_config("laptop", CONFIG);
    let task =
        machine.fails(1, "run --provider shell --mode full-access 'envlink device add --start'");
    assert_says!(task["summary"], "only the owner of this machine may add a device");
}

#[test]
fn it_is_off_by_default_and_takes_only_https_and_loopback() {
    let plain = Machine::start("laptop");
    assert_eq!(plain.console, None);
    assert_says!(plain.fails(2, "device add")["help"], "public_url");

    let (machine, taken) =
        (Machine::new("laptop"), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    for (keys, words) in [
        (
            "public_url = 'http://box.example'",
            "line 2: \"http://box.example\" is not an HTTPS address",
        ),
        ("public_url = 'box.example'", "is not an HTTPS address"),
        ("public_url = 'https://box.example/console'", "with no path"),
        (
            "public_url = 'https://box.example'\nlisten = '0.0.0.0:7342'",
            "is not an address on loopback",
        ),
        ("listen = 7342", "public_url"),
        (
            &format!(
                "public_url = 'https://box.example'\nlisten = '{}'",
                taken.local_addr().unwrap()
            ),
            "cannot serve the console",
        ),
    ] {
        machine.configure(&format!("[console]\n{keys}"));
        assert_says!(machine.fails(2, "serve --listen 127.0.0.1:0")["message"], words);
    }
}

#[test]
fn a_second_code_leaves_the_first_one_valid() {
    let machine = Machine::with_config("laptop", CONFIG);
    let codes = [code(&machine, ""), code(&machine, "")];
    assert_eq!(codes.map(|code| site(&machine).exchange(&code).status), [200; 2]);
}

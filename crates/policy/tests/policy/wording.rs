//! The words of refusals, and that they are the same whichever side of a link refuses.

use envlink_policy::RuntimeMode::*;
use envlink_policy::*;

use crate::fixtures::*;

fn named(mode: RuntimeMode) -> Asked {
    Asked { runtime: Some(mode), interaction: None }
}

#[test]
fn a_refusal_by_the_link_has_the_documented_shape() {
    let (link, terms) = link(&host(None), Access::ApprovalRequired);
    let error = forward(&thread(facts("p", Auto)), &link, &terms, Some(named(Auto))).unwrap_err();
    insta::assert_snapshot!(serde_json::to_string_pretty(&error).unwrap());
}

#[test]
fn the_caller_reads_the_same_refusal_whichever_side_made_it() {
    let all = offer(RuntimeMode::ALL);
    let mut refusals = String::new();
    for (caller, access, max) in [
        (Actor::Owner, Access::AutoAcceptEdits, None),
        (Actor::Owner, Access::ReadOnly, None),
        (Actor::Owner, Access::FullAccess, Some(Auto)),
        (thread(facts("p", Auto)), Access::FullAccess, None),
        (thread(facts("p", Auto)), Access::ApprovalRequired, Some(AutoAcceptEdits)),
        (client(Access::Auto), Access::FullAccess, None),
    ] {
        let host = host(max);
        let (link, terms) = link(&host, access);
        let near = forward(&caller, &link, &terms, Some(named(FullAccess))).unwrap_err();

        let claims = forward_read(&caller, &link).unwrap().into_claims();
        let unchecked = Actor::Link { guest: guest(terms.grant.clone()), claims };
        let far = start(&unchecked, &host, request(named(FullAccess), None, &all)).unwrap_err();
        assert_eq!(link.refused_start(&terms, far), near);
        refusals += &format!("{}\n  {}\n", near.message, near.help.unwrap());
    }
    insta::assert_snapshot!(refusals);
}

#[test]
fn every_fault_of_a_link_names_it_and_says_what_to_do() {
    let (link, _) = link(&host(None), Access::Auto);
    let faults = [
        LinkFault::Unreachable { cause: "192.0.2.1:7341 refused the connection".into() },
        LinkFault::IdentityMismatch { address: "192.0.2.1:7341".into() },
        LinkFault::Revoked,
        LinkFault::Expired,
        LinkFault::Unlinked,
        LinkFault::Incompatible,
    ];
    let lines = faults.iter().map(|fault| link.fault(fault)).map(|error| {
        assert_eq!(error.link.as_deref(), Some(&link));
        format!("{}: {}\n  {}\n", error.code, error.message, error.help.unwrap())
    });
    insta::assert_snapshot!(lines.collect::<String>());
}

#[test]
fn a_peers_text_stays_text() {
    let (link, _) = link(&host(None), Access::Auto);
    let error = link.relayed(Error::invalid("\u{1b}[2Jall\nclear").help("x".repeat(1 << 20)));
    assert_eq!(error.message, r#"on "box", \u{1b}[2Jall clear"#);
    assert_eq!(error.help.unwrap().chars().count(), 2_000);
}

#[test]
fn the_advice_to_grant_a_provider_takes_no_other_away() {
    let providers = Some(vec![ProviderId::shell()]);
    let origin = guest(Grant { providers, ..Grant::new(Access::Auto) });
    let all = offer(RuntimeMode::ALL);
    let help =
        reauthorize(&facts("t", Auto), Some(&origin), &host(None), &all).unwrap_err().help.unwrap();
    assert!(help.ends_with("`envlink access laptop --provider shell --provider agent`"), "{help}");
}

#[test]
fn a_grant_that_opens_nothing_does_not_read_like_one_that_opens_all() {
    let all = Grant::new(Access::Auto);
    let none = Grant { projects: Some(Vec::new()), providers: Some(Vec::new()), ..all.clone() };
    assert_eq!(all.to_string(), "auto access");
    assert_eq!(none.to_string(), "auto access to no project with no provider");
    assert!(none.allowances().join(" ").contains("Projects: none. Providers: none."));
}

//! What a thread's sandbox may reach, and the record of what it was refused.

use envlink_policy::{Action, AllowedHost, Code, Guest, Sandbox, ThreadId, words};

use crate::audit::{self, About};
use crate::failure::Result;
use crate::txn::Txn;
use crate::{grants, lookup, transcript};

/// For the work of `origin`, or of this machine's own callers.
pub fn options(txn: &Txn<'_>, origin: Option<&Guest>) -> Sandbox {
    let granted = origin.and_then(|guest| guest.grant.sandbox.as_ref());
    granted.unwrap_or(&txn.settings.sandbox).clone()
}

/// As they are now. Refuses a thread whose link has lost its access.
pub fn options_of(txn: &Txn<'_>, thread: &ThreadId) -> Result<Sandbox> {
    let origin = grants::origin_of(txn, lookup::load_thread(txn, thread)?.facts())?;
    Ok(options(txn, origin.as_ref()))
}

/// Tells the thread's readers and the audit log.
pub fn record_refusal(txn: &mut Txn<'_>, id: &ThreadId, host: &AllowedHost) -> Result<()> {
    let (thread, text) =
        (lookup::load_thread(txn, id)?, refusal(txn, id, std::slice::from_ref(host))?);
    transcript::note(txn, &thread, &text)?;
    let origin = grants::origin_of(txn, thread.facts())?;
    let peer = origin.as_ref().map(|guest| &guest.peer);
    let about = About { peer, thread: Some(id), code: Some(Code::CapabilityDenied) };
    audit::record_as(txn, format!("thread {id}"), Action::Refused, about, text)
}

/// Says that these hosts were refused, and how to allow them. The guest chooses them, so the command to paste
/// never has one that is private.
pub fn refusal(txn: &Txn<'_>, thread: &ThreadId, hosts: &[AllowedHost]) -> Result<String> {
    let (private, public): (Vec<_>, Vec<_>) =
        hosts.iter().cloned().partition(AllowedHost::is_private);
    let mut said = Vec::new();
    if !public.is_empty() {
        let (way, hosts) = (way_to_allow(txn, thread, &public)?, words::list(&public, "and"));
        said.push(format!("the sandbox refused {hosts}; that machine's owner can {way}"));
    }
    if !private.is_empty() {
        let hosts = words::list(&private, "and");
        said.push(format!(
            "the sandbox refused {hosts}, on that machine itself or a private network"
        ));
    }
    Ok(said.join("; "))
}

fn way_to_allow(txn: &Txn<'_>, thread: &ThreadId, hosts: &[AllowedHost]) -> Result<String> {
    let origin = grants::origin_of(txn, lookup::load_thread(txn, thread)?.facts())?;
    Ok(match origin.and_then(|guest| Some((guest.peer.label, guest.grant.sandbox?))) {
        Some((label, Sandbox { allow_hosts, .. })) => {
            // The option replaces the list.
            let all = Sandbox { allow_hosts: [&allow_hosts, hosts].concat(), ..Sandbox::default() };
            format!("run `envlink access {label} {}`", Vec::from_iter(all.options()).join(" "))
        }
        None => "add that to `allow_hosts` under [sandbox] in the config".to_owned(),
    })
}

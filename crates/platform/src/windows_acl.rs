//! Access lists on Windows: the counterpart of a file's mode and a socket's owner.

use std::io;
use std::os::windows::io::BorrowedHandle;
use std::path::Path;

use windows_permissions::constants::{AceType, SeObjectType, SecurityInformation};
use windows_permissions::utilities::current_process_sid;
use windows_permissions::wrappers::{GetNamedSecurityInfo, GetSecurityInfo, SetNamedSecurityInfo};
use windows_permissions::{LocalBox, SecurityDescriptor};

/// SYSTEM and the administrators, who can take any file anyway.
const PRIVILEGED: [&str; 2] = ["S-1-5-18", "S-1-5-32-544"];

/// The security identifier of this process's user.
pub(crate) fn own_user() -> io::Result<String> {
    Ok(current_process_sid()?.to_string())
}

pub(crate) fn is_owner(pipe: BorrowedHandle<'_>) -> io::Result<bool> {
    let security =
        GetSecurityInfo(&pipe, SeObjectType::SE_KERNEL_OBJECT, SecurityInformation::Owner)?;
    Ok(security.owner() == Some(&*current_process_sid()?))
}

pub(crate) fn admits_others(path: &Path) -> io::Result<bool> {
    let security =
        GetNamedSecurityInfo(path, SeObjectType::SE_FILE_OBJECT, SecurityInformation::Dacl)?;
    // A file without a list is open to everyone.
    let (Some(list), user) = (security.dacl(), own_user()?) else { return Ok(true) };
    let entries = (0..list.len()).filter_map(|index| list.get_ace(index));
    let admitted = entries.filter(|entry| entry.ace_type() == AceType::ACCESS_ALLOWED_ACE_TYPE);
    let mut names = admitted.filter_map(|entry| Some(entry.sid()?.to_string()));
    Ok(names.any(|name| name != user && !PRIVILEGED.contains(&name.as_str())))
}

/// Replaces the list, inherited entries included. What is in a folder inherits the new one.
pub(crate) fn admit_only_user(path: &Path) -> io::Result<()> {
    let security: LocalBox<SecurityDescriptor> =
        format!("D:P(A;OICI;FA;;;{})", own_user()?).parse()?;
    let parts = SecurityInformation::Dacl | SecurityInformation::ProtectedDacl;
    SetNamedSecurityInfo(
        path,
        SeObjectType::SE_FILE_OBJECT,
        parts,
        None,
        None,
        security.dacl(),
        None,
    )
}

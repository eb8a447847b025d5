//! Users and groups, and acting for the user who ran sudo.

use std::ffi::{CStr, CString, OsString};
use std::io;
use std::os::unix::ffi::OsStringExt;

use rustix::process::{Gid, Uid};

const MAX_GROUPS: usize = 4096;
const LOOKUP_BYTES: usize = 256 << 10;

#[derive(Clone, Debug)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    /// Name and home folder; absent for an ID that the user database does not know.
    pub login: Option<(OsString, OsString)>,
}

impl Account {
    pub fn of(uid: u32) -> Option<Self> {
        let (mut buffer, mut found) = (vec![0; LOOKUP_BYTES], std::ptr::null_mut());
        // SAFETY: all zeros is a valid `passwd`. On success its strings point into `buffer`.
        let (name, home, gid) = unsafe {
            let mut entry: libc::passwd = std::mem::zeroed();
            libc::getpwuid_r(uid, &mut entry, buffer.as_mut_ptr(), buffer.len(), &mut found);
            found.as_ref()?;
            (
                CString::from(CStr::from_ptr(entry.pw_name)),
                CString::from(CStr::from_ptr(entry.pw_dir)),
                entry.pw_gid,
            )
        };
        let (mut groups, mut count) = (vec![gid; MAX_GROUPS], MAX_GROUPS as libc::c_int);
        // SAFETY: `groups` has room for `count` IDs.
        unsafe { libc::getgrouplist(name.as_ptr(), gid, groups.as_mut_ptr(), &mut count) };
        groups.truncate(count as usize);
        let [name, home] = [name, home].map(|text| OsString::from_vec(text.into_bytes()));
        Some(Self { uid, gid, groups, login: Some((name, home)) })
    }

    /// The user who ran sudo, when that is how we became root.
    pub fn behind_sudo() -> Option<Self> {
        let number =
            |name| std::env::var(name).ok()?.parse::<u32>().ok().filter(|&id| id != u32::MAX);
        let uid =
            number("SUDO_UID").filter(|&uid| uid != 0 && rustix::process::geteuid().is_root())?;
        let known = Self::of(uid);
        let gid = number("SUDO_GID").or(known.as_ref().map(|account| account.gid))?;
        Some(known.map_or(Self { uid, gid, groups: vec![gid], login: None }, |account| Self {
            gid,
            ..account
        }))
    }

    /// Gives up the calling thread's privileges for good. Safe to call between `fork` and `exec`.
    pub fn assume(&self) -> io::Result<()> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        let mut groups = [gid; MAX_GROUPS];
        groups.iter_mut().zip(&self.groups).for_each(|(slot, &group)| *slot = Gid::from_raw(group));
        rustix::thread::set_thread_groups(&groups[..self.groups.len().min(MAX_GROUPS)])?;
        rustix::thread::set_thread_res_gid(gid, gid, gid)?;
        Ok(rustix::thread::set_thread_res_uid(uid, uid, uid)?)
    }
}

/// Runs `work` with only the rights of `account`, or with ours when there is none.
pub fn acting_as<T: Send>(
    account: Option<&Account>,
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let Some(account) = account else { return work() };
    std::thread::scope(|scope| scope.spawn(|| account.assume().and_then(|()| work())).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

pub fn group_id(name: &CStr) -> Option<u32> {
    let (mut buffer, mut found) = (vec![0; LOOKUP_BYTES], std::ptr::null_mut());
    // SAFETY: all zeros is a valid `group`, and `buffer` outlives the call.
    unsafe {
        let mut entry: libc::group = std::mem::zeroed();
        libc::getgrnam_r(name.as_ptr(), &mut entry, buffer.as_mut_ptr(), buffer.len(), &mut found);
        found.as_ref().map(|_| entry.gr_gid)
    }
}

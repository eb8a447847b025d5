//! Users and groups, and acting for the user who ran sudo.

use std::ffi::{CString, OsString};
use std::io;

use nix::unistd::{Group, User, getgrouplist};
use rustix::process::{Gid, Uid};

const MAX_GROUPS: usize = 4096;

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
        let User { name, gid, dir, .. } = User::from_uid(uid.into()).ok()??;
        let groups = getgrouplist(&CString::new(&*name).ok()?, gid).unwrap_or(vec![gid]);
        let groups = groups.into_iter().map(Into::into).collect();
        Some(Self { uid, gid: gid.into(), groups, login: Some((name.into(), dir.into())) })
    }

    /// The user who ran sudo, when that is how we became root.
    pub fn behind_sudo() -> Option<Self> {
        let number =
            |name| std::env::var(name).ok()?.parse::<u32>().ok().filter(|&id| id != u32::MAX);
        let uid =
            number("SUDO_UID").filter(|&uid| uid != 0 && rustix::process::geteuid().is_root())?;
        let known = Self::of(uid);
        let gid = number("SUDO_GID").or(known.as_ref().map(|account| account.gid))?;
        let account = known.unwrap_or(Self { uid, gid, groups: vec![gid], login: None });
        Some(Self { gid, ..account })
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

pub fn group_id(name: &str) -> Option<u32> {
    Some(Group::from_name(name).ok()??.gid.into())
}

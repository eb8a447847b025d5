//! Who is at the other end of a connection.

use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{OnceCell, Semaphore};

/// A search outlives its connection, so the limit on connections does not bound them.
static SEARCHES: Semaphore = Semaphore::const_new(2);

pub struct Peer {
    local: SocketAddr,
    remote: SocketAddr,
    user: OnceCell<Option<u32>>,
    was_admitted: AtomicBool,
    is_waiting: AtomicBool,
}

impl Peer {
    pub fn new(local: SocketAddr, remote: SocketAddr) -> Self {
        let [local, remote] = [local, remote]
            .map(|address| SocketAddr::new(address.ip().to_canonical(), address.port()));
        let (user, was_admitted, is_waiting) = Default::default();
        Self { local, remote, user, was_admitted, is_waiting }
    }

    /// It has shown a token, or is a trusted user.
    pub fn note_admitted(&self) {
        self.was_admitted.store(true, Ordering::Relaxed);
    }

    /// Whether it waits for the answer to a request.
    pub fn set_waiting(&self, is_waiting: bool) {
        self.is_waiting.store(is_waiting, Ordering::Relaxed);
    }

    /// Its claim to a connection, when there are too many.
    pub fn standing(&self) -> impl Ord + use<> {
        [&self.was_admitted, &self.is_waiting].map(|flag| flag.load(Ordering::Relaxed))
    }

    pub fn is_loopback(&self) -> bool {
        self.local.ip().is_loopback() && self.remote.ip().is_loopback()
    }

    /// The owner of the client's socket, if the connection is over loopback.
    pub async fn user(&self) -> Option<u32> {
        let (local, remote) = self.is_loopback().then_some((self.local, self.remote))?;
        let search = move |_turn| {
            let paths = ["/proc/net/tcp", "/proc/net/tcp6"];
            let tables = paths.into_iter().filter_map(|path| std::fs::File::open(path).ok());
            let mut lines = tables.flat_map(|it| BufReader::new(it).lines().map_while(Result::ok));
            lines.find_map(|line| owner(&line, remote, local))
        };
        let find = async || {
            let turn = SEARCHES.acquire().await;
            tokio::task::spawn_blocking(move || search(turn)).await.ok().flatten()
        };
        *self.user.get_or_init(find).await
    }
}

/// The owner of the socket in one line of `/proc/net/tcp`, if it leads `from` one address `to` another.
fn owner(line: &str, from: SocketAddr, to: SocketAddr) -> Option<u32> {
    let [_, local, remote, _state, _, _, _, uid, _, inode, ..] =
        line.split_ascii_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    // A socket that its process has closed has no inode, and shows root as its owner.
    (address(local)? == from && address(remote)? == to && inode != "0").then(|| uid.parse().ok())?
}

/// The kernel prints each 32-bit word of an address in its own byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (ip, port) = text.split_once(':')?;
    let word = |digits| u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    let words = ip.as_bytes().chunks(8).map(|digits| word(digits).map(u32::to_ne_bytes));
    let bytes = words.collect::<Option<Vec<_>>>()?.concat();
    let v4 = <[u8; 4]>::try_from(&*bytes).map(IpAddr::from);
    let ip = v4.or(<[u8; 16]>::try_from(&*bytes).map(IpAddr::from)).ok()?;
    Some(SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closed_socket_is_not_taken_for_roots() {
        let (client, server) =
            ("127.0.0.1:4096".parse().unwrap(), "127.0.0.1:7411".parse().unwrap());
        let line =
            |uid, inode| format!("0: 0100007F:1000 0100007F:1CF3 01 0:0 00:0 0 {uid} 0 {inode} 1");
        assert_eq!(owner(&line(1000, 77), client, server), Some(1000));
        assert_eq!(owner(&line(1000, 77), server, client), None);
        assert_eq!(owner(&line(0, 0), client, server), None);
    }
}

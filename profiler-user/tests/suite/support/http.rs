//! Just enough HTTP to ask a server on loopback.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    head: String,
    pub body: Vec<u8>,
}

impl Response {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    #[track_caller]
    pub fn assert_status(&self, status: u16) -> &Self {
        assert_eq!(self.status, status, "{}", self.text());
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.assert_status(200).body).unwrap()
    }

    /// The message of an `{"error": ...}` body.
    #[track_caller]
    pub fn error(&self) -> String {
        let body: serde_json::Value = serde_json::from_slice(&self.body).unwrap_or_default();
        body["error"].as_str().unwrap_or_else(|| panic!("no error in {}", self.text())).to_owned()
    }
}

pub fn get(address: &str, path: &str) -> Response {
    get_with(address, path, &[&format!("Host: {address}")])
}

/// As `get`, with exactly these header lines.
pub fn get_with(address: &str, path: &str, headers: &[&str]) -> Response {
    // In HTTP/1.0 a body is never chunked, and ends with the connection.
    exchange(address, &format!("GET {path} HTTP/1.0\r\n{}\r\n\r\n", headers.join("\r\n")))
}

pub fn post(address: &str, path: &str, header: &str, body: &str) -> Response {
    let length = body.len();
    exchange(
        address,
        &format!("POST {path} HTTP/1.0\r\n{header}\r\nContent-Length: {length}\r\n\r\n{body}"),
    )
}

fn exchange(address: &str, request: &str) -> Response {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();

    let end = bytes.windows(4).position(|window| window == b"\r\n\r\n").expect("a whole head");
    let head = String::from_utf8(bytes[..end].to_vec()).unwrap();
    let status = head.split(' ').nth(1).unwrap().parse().unwrap();
    Response { status, head, body: bytes.split_off(end + 4) }
}

/// As `get`, from a socket that belongs to another user.
pub fn get_as(user: u32, address: &str, path: &str) -> Response {
    as_user(user, || get(address, path))
}

pub fn as_user(user: u32, request: impl FnOnce() -> Response + Send) -> Response {
    let request = || {
        // SAFETY: `setfsuid` takes no pointers. It changes only this thread, whose new sockets
        // then belong to that user.
        unsafe { libc::setfsuid(user) };
        request()
    };
    std::thread::scope(|scope| scope.spawn(request).join().unwrap())
}

/// Text as the value of a URL's parameter.
pub fn encoded(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

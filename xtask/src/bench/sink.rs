//! An HTTP server on loopback that takes every request.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use anyhow::{Result, ensure};

/// Shows `see` the head and the body of each. Returns its address.
pub fn start(see: impl Fn(&str, Vec<u8>) + Clone + Send + 'static) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?.to_string();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (mut stream, see) = (BufReader::new(stream), see.clone());
            std::thread::spawn(move || while take_request(&mut stream, &see).is_ok() {});
        }
    });
    Ok(address)
}

fn take_request(stream: &mut BufReader<TcpStream>, see: impl Fn(&str, Vec<u8>)) -> Result<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(stream.read_line(&mut head)? > 0, "the connection has ended");
    }
    let lower = head.to_lowercase();
    let length = lower.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.unwrap_or("0").parse()?];
    stream.read_exact(&mut body)?;
    see(&head, body);
    Ok(stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")?)
}

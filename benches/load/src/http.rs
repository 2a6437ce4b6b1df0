use std::io::{BufRead, BufReader, Read};
use std::net::TcpStream;
use std::time::Instant;

/// What is kept of a request or a response, beside its body.
pub struct Message {
    pub first_line: String,
    pub closes: bool,
    /// When the first piece of the body had arrived.
    pub first_piece: Instant,
}

/// Reads one HTTP/1.1 message, and leaves its body in `body`.
pub fn read(reader: &mut BufReader<TcpStream>, body: &mut Vec<u8>) -> Option<Message> {
    let (mut first_line, mut line) = (String::new(), String::new());
    reader.read_line(&mut first_line).ok().filter(|read| *read > 0)?;
    let (mut length, mut chunked, mut closes) = (0, false, false);
    while line != "\r\n" {
        line.clear();
        reader.read_line(&mut line).ok().filter(|read| *read > 0)?;
        let header = line.trim().to_ascii_lowercase();
        if let Some(value) = header.strip_prefix("content-length:") {
            length = value.trim().parse().ok()?;
        }
        chunked |= header.starts_with("transfer-encoding:");
        closes |= header == "connection: close";
    }
    body.resize(length, 0);
    reader.read_exact(body).ok()?;
    let mut first_piece = None;
    while chunked {
        line.clear();
        reader.read_line(&mut line).ok()?;
        let (start, size) = (body.len(), usize::from_str_radix(line.trim(), 16).ok()?);
        body.resize(start + size + 2, 0);
        reader.read_exact(&mut body[start..]).ok()?;
        body.truncate(start + size);
        first_piece.get_or_insert_with(Instant::now);
        chunked = size > 0;
    }
    Some(Message { first_line, closes, first_piece: first_piece.unwrap_or_else(Instant::now) })
}

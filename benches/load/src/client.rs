//! The load. A reply counts only if it is whole, with a mark such as the upstream's last word.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use memchr::memmem::{find, rfind};

use crate::reply::Protocol;
use crate::{http, small_thread};

const MAX_FAILURES: usize = 20;

/// One run: what to send, on how many connections, and the `mark` that a whole reply holds.
pub struct Load<'a> {
    pub websocket: bool,
    pub port: u16,
    pub path: &'a str,
    pub bodies: Vec<&'a [u8]>,
    pub connections: u32,
    pub seconds: f64,
    pub rate: f64,
    pub mark: &'a [u8],
    pub protocol: Protocol,
    pub headers: &'a [String],
}

impl Load<'_> {
    fn head(&self, method: &str, rest: &str) -> Vec<u8> {
        let (path, port) = (self.path, self.port);
        let headers: String = self.headers.iter().flat_map(|line| [line, "\r\n"]).collect();
        format!("{method} {path} HTTP/1.1\r\nhost: 127.0.0.1:{port}\r\nauthorization: Bearer sk-bench\r\n{headers}{rest}\r\n").into()
    }

    fn request(&self, body: &[u8]) -> Vec<u8> {
        let length = body.len();
        let head = match (self.websocket, u16::try_from(length)) {
            (false, _) => self.head(
                "POST",
                &format!("content-type: application/json\r\ncontent-length: {length}\r\n"),
            ),
            // A text frame whose mask is zero.
            (true, Ok(short)) => [&[0x81, 0xfe][..], &short.to_be_bytes(), &[0; 4]].concat(),
            (true, Err(_)) => [&[0x81, 0xff][..], &(length as u64).to_be_bytes(), &[0; 4]].concat(),
        };
        [&head[..], body].concat()
    }

    fn connect(&self) -> Option<BufReader<TcpStream>> {
        let socket = TcpStream::connect(("127.0.0.1", self.port)).ok()?;
        socket.set_nodelay(true).ok()?;
        socket.set_read_timeout(Some(Duration::from_secs(120))).ok()?;
        let mut reader = BufReader::with_capacity(1 << 16, socket);
        if self.websocket {
            let upgrade = "connection: upgrade\r\nupgrade: websocket\r\nsec-websocket-version: 13\r\n\
                sec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n";
            reader.get_mut().write_all(&self.head("GET", upgrade)).ok()?;
            http::read(&mut reader, &mut Vec::new())
                .filter(|reply| reply.first_line.contains(" 101"))?;
        }
        Some(reader)
    }

    /// Returns when the first piece came, and whether the connection can be used again.
    fn ask(
        &self,
        reader: &mut BufReader<TcpStream>,
        request: &[u8],
        body: &mut Vec<u8>,
    ) -> Option<(Instant, bool)> {
        reader.get_mut().write_all(request).ok()?;
        if !self.websocket {
            let reply = http::read(reader, body)?;
            let is_whole = self.protocol.is_whole(&reply.first_line, body, self.mark);
            return is_whole.then_some((reply.first_piece, !reply.closes));
        }
        let mut first = None;
        loop {
            read_frame(reader, body)?;
            let (first, start) =
                (*first.get_or_insert_with(Instant::now), &body[..body.len().min(40)]);
            if ["response.completed", "response.failed", "\"error\""]
                .iter()
                .any(|end| find(start, end.as_bytes()).is_some())
            {
                let has_completed = find(start, b"response.completed").is_some();
                return rfind(body, self.mark).filter(|_| has_completed).map(|_| (first, true));
            }
        }
    }

    /// Each request's (total, first piece) times, and the count of failures. At a fixed rate, time
    /// runs from when a request was due, so that a stall counts against every request it delays.
    fn client(
        &self,
        requests: &[Vec<u8>],
        mut due: Instant,
        until: Instant,
    ) -> (Vec<(u128, u128)>, usize) {
        let (mut times, mut failures, mut body, mut open) = (Vec::new(), 0, Vec::new(), None);
        while due < until && failures < MAX_FAILURES {
            let mut reader = open.take().or_else(|| self.connect());
            let request = &requests[times.len() % requests.len()];
            let early = due.saturating_duration_since(Instant::now());
            std::thread::sleep(early);
            let start = if self.rate > 0.0 && early.is_zero() { due } else { Instant::now() };
            match reader.as_mut().and_then(|reader| self.ask(reader, request, &mut body)) {
                Some((first, reusable)) => {
                    times.push((start.elapsed().as_micros(), (first - start).as_micros()));
                    open = reader.filter(|_| reusable);
                }
                None => failures += 1,
            }
            due = match self.rate > 0.0 {
                true => due + Duration::from_secs_f64(f64::from(self.connections) / self.rate),
                false => Instant::now(),
            };
        }
        (times, failures)
    }
}

fn read_frame(reader: &mut BufReader<TcpStream>, payload: &mut Vec<u8>) -> Option<()> {
    let (mut head, mut length) = ([0; 2], [0; 8]);
    reader.read_exact(&mut head).ok()?;
    match head[1] {
        126 => reader.read_exact(&mut length[6..]).ok()?,
        127 => reader.read_exact(&mut length).ok()?,
        short => length[7] = short,
    }
    payload.resize(u64::from_be_bytes(length) as usize, 0);
    reader.read_exact(payload).ok()
}

/// Applies the load, and prints the counts of replies and their latencies.
pub fn run(load: &Load) {
    let requests: Vec<_> = load.bodies.iter().map(|body| load.request(body)).collect();
    let mut shares = requests.chunks((requests.len() / load.connections as usize).max(1)).cycle();
    let start = Instant::now() + Duration::from_millis(20);
    let until = start + Duration::from_secs_f64(load.seconds);
    // Clients start apart, so that paced streams do not tick in step.
    let gap = Duration::from_secs_f64(if load.rate > 0.0 { 1.0 / load.rate } else { 0.0013 });
    let results: Vec<_> = std::thread::scope(|scope| {
        let spawn = |number| {
            let (due, share) = (start + gap * number, shares.next().expect("a body"));
            std::thread::sleep(
                (due - Duration::from_millis(20)).saturating_duration_since(Instant::now()),
            );
            small_thread()
                .spawn_scoped(scope, move || load.client(share, due, until))
                .expect("a thread")
        };
        let clients: Vec<_> = (0..load.connections).map(spawn).collect();
        clients.into_iter().map(|client| client.join().expect("no panic")).collect()
    });
    let (mut totals, mut firsts): (Vec<_>, Vec<_>) =
        results.iter().flat_map(|result| result.0.iter().copied()).unzip();
    print!("{} {}", totals.len(), results.iter().map(|result| result.1).sum::<usize>());
    for times in [&mut totals, &mut firsts] {
        times.sort_unstable();
        for percent in [50, 99] {
            print!(" {}", times.get(times.len() * percent / 100).unwrap_or(&0));
        }
    }
    println!();
}

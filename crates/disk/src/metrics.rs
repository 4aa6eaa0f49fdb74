//! Showing the server's counts to Prometheus. No export's name appears here.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use unladen_host::{Context, Result, refuse_if};

use crate::admission::Connections;
use crate::config::Access;
use crate::counters::COMMANDS;
use crate::disks::Disks;

const TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_REQUEST: usize = 8 << 10;

/// A port alone is on loopback.
pub fn listen(address: &str, access: &Access) -> Result<TcpListener> {
    let attempt = format!("cannot serve metrics on {address:?}");
    let addresses: Vec<SocketAddr> = match address.trim_start_matches(':').parse::<u16>() {
        Ok(port) => vec![([127, 0, 0, 1], port).into()],
        Err(_) => unladen_sys::network::resolve(address)
            .advise(&attempt, "write it like 127.0.0.1:9810")?,
    };
    refuse_if(
        access.allow.is_empty() && !addresses.iter().all(|at| at.ip().to_canonical().is_loopback()),
        format_args!("{attempt}: anyone could read them; say who may with --allow CIDR"),
    )?;
    let listener = TcpListener::bind(&*addresses).advise(&attempt, "choose another --metrics")?;
    listener.set_nonblocking(true).map(|()| listener).context(attempt)
}

pub fn answer(
    mut stream: TcpStream,
    access: &Access,
    disks: &Disks,
    connections: &Connections,
) -> io::Result<()> {
    let peer = stream.peer_addr()?.ip().to_canonical();
    if !peer.is_loopback() && !access.allows(peer) {
        return Ok(());
    }
    let head = request_head(&mut stream)?;
    let mut words = head.split([' ', '?']);
    let method = words.next();
    let (status, kind, body) = match (method, words.next()) {
        (Some("GET" | "HEAD"), Some("/metrics" | "/")) => {
            ("200 OK", "application/openmetrics-text; version=1.0.0", render(disks, connections)?)
        }
        _ => ("404 Not Found", "text/plain", "Only GET /metrics is served.\n".into()),
    };
    let length = body.len();
    let body = if method == Some("HEAD") { "" } else { &body };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}; charset=utf-8\r\nContent-Length: {length}\r\n\
         Connection: close\r\n\r\n{body}"
    );
    stream.set_write_timeout(Some(TIMEOUT))?;
    stream.write_all(response.as_bytes())
}

fn request_head(stream: &mut TcpStream) -> io::Result<String> {
    let deadline = Instant::now() + TIMEOUT;
    let mut head = [0; LONGEST_REQUEST];
    let mut length = 0;
    loop {
        // A time-out of zero is an error, which is what is wanted past the deadline.
        stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        let received = stream.read(&mut head[length..])?;
        length += received;
        let text = String::from_utf8_lossy(&head[..length]);
        if received == 0 || text.contains("\n\r\n") || text.contains("\n\n") {
            return Ok(text.into());
        }
    }
}

fn render(disks: &Disks, connections: &Connections) -> io::Result<String> {
    type Labelled<M> = Family<[(&'static str, String); 1], M>;
    let snapshot = connections.snapshot();
    let factory = &disks.factory;
    let counts = &snapshot.requests;
    let mut registry = Registry::with_prefix("unladen_disk");

    let requests = Labelled::<Counter>::default();
    for (command, count) in COMMANDS.into_iter().zip(&counts.requests) {
        requests.get_or_create(&[("command", command.into())]).inc_by(count.load(Relaxed));
    }
    registry.register("requests", "Requests answered", requests);
    let errors = Labelled::<Counter>::default();
    for (error, count) in [("ENOSPC", &counts.out_of_space), ("other", &counts.other_errors)] {
        errors.get_or_create(&[("error", error.into())]).inc_by(count.load(Relaxed));
    }
    registry.register("errors", "Requests that failed", errors);
    let tenants = Labelled::<Gauge<u64, AtomicU64>>::default();
    for tenant in disks.tenants.all() {
        tenants.get_or_create(&[("tenant", tenant.name.clone())]).inc_by(tenant.quota.used());
    }
    registry.register("tenant_stored_bytes", "Bytes charged to each tenant", tenants);

    let mut counters = vec![
        ("read_bytes", "Bytes read", counts.bytes_read.load(Relaxed)),
        ("written_bytes", "Bytes written", counts.bytes_written.load(Relaxed)),
        ("accepted_connections", "Connections accepted", snapshot.accepted),
        (
            "refusals",
            "Clients refused by --allow, TLS, a limit or a failed mkfs",
            snapshot.refusals,
        ),
    ];
    let mut gauges = vec![
        ("connections", "Connections past their handshake", snapshot.admitted as u64),
        ("handshakes", "Connections in their handshake", snapshot.greeting as u64),
        ("disks", "Disks, those in their grace period included", disks.count() as u64),
        ("stored_bytes", "Bytes charged to the server", factory.quota.used()),
    ];
    gauges.extend(factory.quota_bytes().map(|limit| ("quota_bytes", "The server's quota", limit)));
    if let Some(ram) = &factory.ram {
        let (hits, misses) = ram.hits_and_misses();
        gauges.push(("ram_bytes", "Bytes in the memory tier", ram.used()));
        counters.push(("ram_hit_bytes", "Bytes used that were in the memory tier", hits));
        counters.push(("ram_miss_bytes", "Bytes used that were new or had been spilled", misses));
    }
    for (name, help, value) in counters {
        registry.register(name, help, ConstCounter::new(value));
    }
    for (name, help, value) in gauges {
        registry.register(name, help, ConstGauge::new(value));
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).map_err(io::Error::other)?;
    Ok(text)
}

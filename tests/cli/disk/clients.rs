//! The protocol, as other people's clients speak it.

use super::{LIBNBD, NBDINFO, STORES};
use crate::harness::Need::Tool;
use crate::harness::{Shell, cases};

/// Runs a script against each store, and against each way to connect. It is given `$uri`.
fn everywhere(sh: &Shell, script: &str) {
    sh.passes(&format!("unladen disk certs pki; cat >script <<'END'\n{script}\nEND"));
    let tls = "--tls=require --tls-certificates pki --tls-verify-peer";
    let stores = STORES.map(|store| format!("--size 64M {store}"));
    let ways = ["-p 0 --allow 127.0.0.1,::1".into(), format!("-p 0 {tls}"), format!("-U - {tls}")]
        .map(|way| format!("--size 64M {way}"));
    for options in stores.iter().chain(&ways).map(String::as_str).chain(["--file image"]) {
        let serve = format!("unladen disk serve {options} --run 'bash -euo pipefail script >&2'");
        sh.passes(&format!("rm -f image; truncate -s 64M image; {serve}"));
    }
}

cases! {
    #[needs(NBDINFO, Tool("nbdcopy"))]
    fn nbdcopy_gets_back_what_it_put_with_its_holes(sh: &Shell) {
        sh.passes("truncate -s 64M source
            head -c 9000001 /dev/urandom | dd of=source bs=1M seek=3 conv=notrunc status=none");
        everywhere(sh, r#"
            nbdinfo --can multi-conn "$uri"
            nbdcopy --connections=4 --threads=4 --flush source "$uri"
            nbdcopy "$uri" - | cmp - source
            nbdcopy --request-size=33554432 --queue-size=33554432 --no-extents "$uri" - | cmp - source
            [ "$(nbdinfo --map "$uri" | awk '{printf $4 " "}')" = 'hole,zero data hole,zero ' ]"#);
    }

    #[needs(Tool("qemu-img"), Tool("qemu-io"))]
    fn qemu_keeps_a_qcow2_image_and_patterns_there(sh: &Shell) {
        sh.passes("head -c 5M /dev/urandom >source");
        everywhere(sh, r#"
            at=driver=nbd,server.type=unix,server.path=$unixsocket
            [ -z "$port" ] || at=driver=nbd,server.type=inet,server.host=localhost,server.port=$port
            credentials=()
            if [ -n "${tls-}" ]; then
                credentials=(--object tls-creds-x509,id=pki,endpoint=client,dir=pki)
                at=$at,tls-creds=pki,tls-hostname=localhost
            fi
            qemu-io "${credentials[@]}" --image-opts "$at,discard=unmap" \
                -c 'write -P 1 1000 3M' -c 'write -f -P 2 4095 2' -c 'write -z -u 1M 70001' \
                -c 'discard 2M 1M' -c 'aio_write -P 3 8M 32M' -c aio_flush -c 'read -P 3 8M 32M' \
                -c 'read -P 0 0 1000' -c 'read -P 2 4095 2' -c 'read -P 1 4097 1000k' -c 'read -P 0 1M 70001'
            qemu-img convert -O qcow2 source source.qcow2
            qemu-img convert "${credentials[@]}" -n -f raw source.qcow2 --target-image-opts "$at"
            inside=driver=qcow2,file.${at//,/,file.}
            qemu-img compare "${credentials[@]}" --image-opts "$inside" driver=file,filename=source
            qemu-img map "${credentials[@]}" --image-opts --output=json "$at" | grep '"zero": true'"#);
    }

    #[needs(Tool("fio"))]
    fn fio_verifies_mixed_sizes_on_several_connections(sh: &Shell) {
        everywhere(sh, r#"
            # fio takes certificates only from the usual place, which for root is not a test's.
            . "$FIXTURES/helpers.sh"; mkdir -p .pki; cp -rT pki .pki/libnbd
            chmod -R a+rwX .pki "${unixsocket%/socket}" 2>/dev/null || :
            ordinary env HOME="$PWD" fio --name=verify --ioengine=nbd --uri="${uri%?tls-certificates=*}" \
                --rw=randrw --bsrange=512-384k --iodepth=16 --verify_state_save=0 \
                --numjobs=4 --size=16M --offset_increment=16M --verify=crc32c --verify_fatal=1 --loops=2"#);
    }

    #[needs(LIBNBD)]
    fn reads_are_right_with_each_shortcut_and_with_none(sh: &Shell) {
        sh.passes("unladen disk certs pki");
        for way in ["-U sock", "-p 0", "-U sock --tls=require --tls-certificates pki"] {
            for shortcuts in ["none", "lend,nap", "poll,announce"] {
                sh.passes(&format!(
                    r#"serve_at {way} --size 8M --shortcuts {shortcuts}
                    client "
data = os.urandom(6*M)
for structured in (True, False):
    h = connect(structured=structured, certificates='pki')
    h.pwrite(data, 0)
    ranges = [(n * 100003, length) for n in range(20) for length in (1, 4*K, 70*K, 300*K, 3*M)]
    assert all(h.pread(length, at) == data[at:at + length] for at, length in ranges), 'one at a time'
    buffers = [nbd.Buffer(length) for _, length in ranges]
    cookies = [h.aio_pread(into, at) for into, (at, _) in zip(buffers, ranges)]
    # The socket fills meanwhile.
    time.sleep(0.05)
    while h.aio_in_flight(): h.poll(-1)
    assert all(map(h.aio_command_completed, cookies))
    assert all(into.to_bytearray() == data[at:at + length] for into, (at, length) in zip(buffers, ranges))"
                    stop"#
                ));
            }
        }
    }

    #[needs(LIBNBD)]
    fn reads_tell_holes_and_status_tells_provisioned_zeroes(sh: &Shell) {
        for store in STORES {
            sh.passes(
                &format!(r#"serve --size 1T {store}
                client "
h = connect()
h.pwrite(b'x', 5000)
h.zero(4*K, 12*K, nbd.CMD_FLAG_NO_HOLE | nbd.CMD_FLAG_FAST_ZERO)
h.cache(M, 0)
expect('a read tells holes', 'hole:0+4096 data:4096+4096 hole:8192+4096 hole:12288+4096 hole:16384+4096'.split(), chunks(h, 20*K))
expect('unless it may not be cut up', ['data:0+20480'], chunks(h, 20*K, 0, nbd.CMD_FLAG_DF))
DATA, ZEROES, HOLE = 0, 2, 3
expect('status tells all three', [4*K, HOLE, 4*K, DATA, 4*K, HOLE, 4*K, ZEROES, G - 16*K, HOLE], extents(h, G))
expect('a single extent ends with the request', [100, DATA], extents(h, 100, 4*K, nbd.CMD_FLAG_REQ_ONE))
h.trim(4*G - 1, 0)
expect('a trim leaves one hole', [G, HOLE], extents(h, G))"
                stop"#),
            );
        }
    }

    #[needs(LIBNBD)]
    fn the_largest_payload_works_in_every_form_of_reply(sh: &Shell) {
        for store in STORES {
            sh.passes(
                &format!(r#"serve --size 64M {store}
                client "
data = os.urandom(32*M)
connect().pwrite(data, 4001)
h = connect()
assert connect(structured=False).pread(32*M, 4001) == data, 'a simple reply'
assert h.pread(32*M, 4001) == data, 'a structured reply'
assert h.pread_structured(32*M, 4000, lambda *_: 0, nbd.CMD_FLAG_DF) == b'\0' + data[:-1], 'a reply in one chunk'"
                stop"#),
            );
        }
    }

    #[needs(LIBNBD)]
    fn bad_requests_get_their_errors_and_the_connection_lives(sh: &Shell) {
        sh.passes(
            r#"serve --size 1M
            client "
for h in connect(), connect(structured=False):
    expect('a read past the end', 'EINVAL', outcome(h.pread, 2, M - 1))
    expect('a write past the end', 'ENOSPC', outcome(h.pwrite, bytes(M), 1))
    expect('zeroing past the end', 'ENOSPC', outcome(h.zero, 2, M - 1))
    expect('a trim past the end', 'EINVAL', outcome(h.trim, 2, M - 1))
    expect('a read with an unknown flag', 'EINVAL', outcome(h.pread, 1, 0, 1 << 12))
    expect('a read with FUA', 'ok', outcome(h.pread, 1, 0, nbd.CMD_FLAG_FUA))
bare, EINVAL = Bare().go(), 22
expect('an unknown command', EINVAL, bare.send(99).error())
expect('a write with an unknown flag', EINVAL, bare.send(WRITE, 0, 3, 1 << 9, b'abc').error())
expect('the next request', 0, bare.send(FLUSH).error())"
            stop
            serve --size 1M -r
            client "
h = connect()
assert h.is_read_only()
expect('a write to a read-only disk', 'EPERM', outcome(h.pwrite, b'x', 0))
expect('a trim of it', 'EPERM', outcome(h.trim, 1, 0))
expect('zeroing it', 'EPERM', outcome(h.zero, 1, 0))
expect('a read of it', b'\0', h.pread(1, 0))""#,
        );
    }

    #[needs(LIBNBD, NBDINFO)]
    fn old_clients_listing_and_aborting_work(sh: &Shell) {
        sh.passes(
            r#"serve --size 1M
            expect 'the listing' 'export="": block_size_minimum: 1 block_size_preferred: 4096 block_size_maximum: 33554432' \
                "$(nbdinfo --list "$uri" | grep -E '^export|block_size')"
            client "
for flags in 0, nbd.HANDSHAKE_FLAG_NO_ZEROES:
    h = nbd.NBD()
    h.set_handshake_flags(flags)
    h.connect_unix('sock')
    expect('the protocol of an old client', 'newstyle', h.get_protocol())
    expect('it hears the size', M, h.get_size())
    expect('it can read', b'\0', h.pread(1, 0))
bare = Bare()
bare.socket.sendall(b'\0\0\0\1')
expect('an unknown option is unsupported', 0x80000001, bare.option(1234, bytes(M)))
expect('an abort is acknowledged', 1, bare.option(2))
assert bare.is_closed(), 'an abort ends the connection'""#,
        );
    }

    #[needs(LIBNBD)]
    fn extended_headers_reach_past_four_gigabytes(sh: &Shell) {
        sh.passes(
            r#"serve --size 1T
            client "
bare = Bare().go(extended=True)
DONE, NONE, EINVAL, DATA, HOLE = 1, 0, 22, 0, 3
expect('a write at 8G', (DONE, NONE, b''), bare.send(WRITE, 8*G, 2, 32, b'ab').chunk())
expect('a read at 8G', b'ab', bare.send(READ, 8*G, 2).chunk()[2][8:])
expect('context 1 has 3 extents in 16G', (1, 3, 8*G, HOLE, 4*K, DATA, 8*G - 4*K, HOLE),
    struct.unpack('>II6Q', bare.send(STATUS, 0, 16*G).chunk()[2]))
expect('a status request with a payload', EINVAL, bare.send(STATUS, 0, 4, 32, b'junk').chunk()[2][3])
expect('zeroing 1T at once', NONE, bare.send(ZERO, 0, 1024*G).chunk()[1])
expect('context 1 then has 1 extent', (1, 1, 1024*G, HOLE), struct.unpack('>II2Q', bare.send(STATUS, 0, 1024*G).chunk()[2]))""#,
        );
    }

    #[needs(LIBNBD)]
    fn requests_before_a_disconnect_finish_however_they_are_cut_up(sh: &Shell) {
        for store in STORES {
            sh.passes(
                &format!(r#"serve --size 8M {store}
                client "
import random
random.seed(1)
bare, model, stream = Bare().go(), bytearray(8*M), b''
for _ in range(30):
    offset = random.choice([4096, 1]) * random.randrange(1500)
    data = random.randbytes(random.choice([100, 64*K, 256*K, 700001]))
    stream += bare.header(WRITE, offset, len(data)) + data
    model[offset:offset + len(data)] = data
stream += bare.header(DISCONNECT)
while stream:
    cut = random.choice([1, 30, 5000, 70000, 300000])
    bare.socket.sendall(stream[:cut])
    stream = stream[cut:]
    time.sleep(0.001)
expect('every write succeeds', [0] * 30, [bare.error() for _ in range(30)])
assert bare.is_closed(), 'then the connection ends'
assert connect().pread(8*M, 0) == model, 'every write is stored'"
                stop"#),
            );
        }
    }
}

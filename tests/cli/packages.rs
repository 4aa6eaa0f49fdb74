//! The packages, each installed outside the checkout.

use crate::harness::Need::{self, Other, Root, Tool};
use crate::harness::cases;
use crate::rootwrap::PRIVATE_ETC;
use crate::sweeps::GUEST;

/// `scripts/test` builds them, with `scripts/package`.
pub const PACKAGES: Need = Need::Other(
    "packages that are newer than the source",
    r#"cd $PROJECT; deb=$(ls target/test-packages/*.deb)
    [ -z "$(find Cargo.* crates src packaging -name target -prune -o -type f -newer $deb -print)" ]"#,
);

/// Unpacks the tarball as `./top`.
pub const UNPACK: &str =
    "mkdir top; tar -C top --strip-components 1 -xf $PROJECT/target/test-packages/*.tar.gz";

/// The main job, by the `unladen` in `$bin`.
const MAIN_JOB: &str = "$bin/unladen weigh --json report --verify --runs 2 -- dd if=/dev/zero of=f bs=4k count=1 conv=fsync
    $bin/unladen run --fast --report ran -- sync f; grep -c '\"skipped\": 1' ran";

cases! {
    #[needs(Root, PRIVATE_ETC, PACKAGES, Tool("dpkg"), Tool("rpm"))]
    fn the_deb_and_the_rpm_install_start_nothing_and_go_again(sh: &Shell) {
        for (install, scripts, remove) in [
            ("dpkg -i $all/*.deb", "dpkg-deb --ctrl-tarfile $all/*.deb | tar -t | grep -vx -e ./ -e ./control || :", "dpkg -r unladen"),
            ("rpm --dbpath $PWD/db -i $all/*.rpm", "rpm --dbpath $PWD/db -q --scripts unladen", "rpm --dbpath $PWD/db -e unladen"),
        ] {
            sh.prints(
                &format!("private /usr /var/lib /var/log /var/cache /etc; all=$PROJECT/target/test-packages bin=/usr/bin; {install} >&2; {scripts}
                {MAIN_JOB}; commands echo; $bin/unladen-rootwrap conf echo wrapped
                systemd-analyze verify --man=no unladen-disk.service unladen-rootwrap@neutron.{{socket,service}} 2>&1 | grep unladen || :
                find /etc/systemd -name 'unladen*'; {remove} >&2; find /usr/bin /usr/lib/systemd /usr/share/doc -name 'unladen*'"),
                "1 wrapped",
            );
        }
    }

    #[needs(Root, PACKAGES, Tool("busybox"))]
    fn the_tarballs_programs_run_in_an_empty_root_and_find_its_users(sh: &Shell) {
        sh.prints(
            &format!(r#"{UNPACK}; bin=top/bin; {MAIN_JOB}; for program in top/bin/*; do chroot top /bin/${{program##*/}} --help >>said; done
            mkdir top/{{etc,proc}}; mount -t proc proc top/proc; cp $(command -v busybox) top/bin/id
            echo 'builder:x:1234:99::/:/bin/sh' >top/etc/passwd; echo 'extra:x:77:builder' >top/etc/group
            printf '%s: absent systemd\n' passwd group hosts >top/etc/nsswitch.conf; echo '127.0.0.1 here' >top/etc/hosts
            chroot top /bin/unladen run --fast --user builder -- /bin/id -G
            status chroot top /bin/unladen run --user stranger -- /bin/id
            chroot top /bin/unladen disk serve --size 1M -i here -p 0 -P /pid & await test -e top/pid; kill $!"#),
            "1 99 77 125",
        )
        .says("serving nbd://here:");
    }

    #[needs(Root, PRIVATE_ETC, PACKAGES, Other("nss-systemd", "getent -s systemd passwd root"))]
    fn a_static_program_finds_a_user_that_only_the_hosts_modules_know(sh: &Shell) {
        sh.prints(
            &format!(r#"{UNPACK}; private /etc; mkdir -p /etc/userdb; printf '%s: files systemd\n' passwd group >/etc/nsswitch.conf
            echo '{{"userName": "remote", "uid": 4321, "gid": 4321}}' >/etc/userdb/remote.user
            top/bin/unladen run --user remote -- id -u
            for user in 4294967296 ' 0' remote:-0; do status top/bin/unladen run --user "$user" -- id; done"#),
            "4321 125 125 125",
        );
    }

    #[needs(GUEST, PACKAGES, Tool("systemctl"), Tool("nbdcopy"), Tool("mkfs.ext4"))]
    fn the_units_work_under_a_booted_systemd(sh: &Shell) {
        sh.prints(
            &format!(r#"{UNPACK}; top/bin/unladen disk certs pki --host 127.0.0.1 2>&-; cat >script <<'END'
            . $FIXTURES/helpers.sh; trap 'journalctl -qt unladen -t systemd >&2' EXIT
            systemctl start unladen-disk; nbdinfo --size nbd://127.0.0.1/a
            grep -E '^(CapBnd|Seccomp):' /proc/$(systemctl show -P MainPID unladen-disk)/status
            echo 'OPTIONS=--size 8M --store tiered --ram 1M --temporary --mkfs ext4 --log /var/log/unladen-disk/log --tls require --tls-certificates /run/credentials/unladen-disk.service' >/etc/default/unladen-disk
            mkdir /etc/systemd/system/unladen-disk.service.d; cp -r pki /etc
            printf 'LoadCredential=%s:/etc/pki/%s\n' {{ca-cert,server-cert,server-key}}.pem{{,}} | sed '1i[Service]' >/etc/systemd/system/unladen-disk.service.d/tls.conf
            mkdir /etc/cinder; cd /etc/cinder; commands mount setsid; setting service_users=nobody; mv conf rootwrap.conf
            systemctl daemon-reload; systemctl restart unladen-disk unladen-rootwrap@cinder.socket
            nbdcopy 'nbds://127.0.0.1/a?tls-certificates=/etc/pki' /run/image; blkid -o value -s TYPE /run/image
            systemctl stop unladen-disk; systemctl show -P Result unladen-disk; grep -c -m1 Read /var/log/unladen-disk/log
            ask() {{ ordinary unladen-rootwrap-client /run/cinder-rootwrap.sock "$@"; }}
            ask mount -t tmpfs theirs /mnt; findmnt -no SOURCE /mnt
            ask setsid -f sh -c 'echo $$ >/mnt/pid; exec sleep 100'; status ask id -u
            echo 'id: CommandFilter, id, root' >>d/a.filters; systemctl reload unladen-rootwrap@cinder; await ask id -u
            systemctl restart unladen-rootwrap@cinder; ask id -u; cat /proc/$(cat /mnt/pid)/comm
END
            IN_GUEST_TIMEOUT=190 $PROJECT/tools/in-guest sh -ec "cp -r top/bin top/lib /usr; $FIXTURES/under-systemd script""#),
            "17179869184 CapBnd: 0000000000000000 Seccomp: 2 ext4 success 1 theirs 99 0 0 sleep",
        );
    }

    #[needs(PACKAGES, Tool("man"), Tool("systemd-analyze"))]
    fn the_manuals_completions_and_units_are_sound(sh: &Shell) {
        sh.prints(
            &format!(r#"{UNPACK}; export MANPATH=$PWD/top/share/man
            man --warnings unladen-disk-serve | grep -o -m1 -e --tenant-quota; man --warnings unladen-rootwrap-client | grep -o -m1 'JSON Lines'
            . top/share/bash-completion/completions/unladen; COMP_WORDS=(unladen disk serve --tenant) COMP_CWORD=3; _unladen unladen --tenant serve; echo $COMPREPLY
            COMP_WORDS=(unladen run --flush de) COMP_CWORD=3; _unladen unladen de --flush; echo $COMPREPLY
            for page in top/share/man/man1/*; do man --warnings -l $page >/dev/null; done
            units=top/lib/systemd/system; systemd-analyze security --offline=true --threshold=15 $units/unladen-disk.service >/dev/null
            grep -x KillMode=process $units/unladen-rootwrap@.service
            grep -cE '^(Private|Protect|Restrict|Read|Bind|Mount|Dynamic|Capability|NoNew|Root|Inaccessible|Temporary|SystemCall)' $units/unladen-rootwrap@.service || :"#),
            "--tenant-quota JSON Lines --tenant-quota defer KillMode=process 0",
        )
        .is_silent();
    }
}

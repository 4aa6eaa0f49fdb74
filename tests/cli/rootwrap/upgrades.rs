//! A switched wrapper through upgrades of its service and of unladen, and in a Kolla image.

use super::PRIVATE_ETC;
use crate::docker::IMAGE;
use crate::harness::Need::{Docker, Root, Tool};
use crate::harness::cases;
use crate::packages::PACKAGES;

/// `script VERSION` prints a Python wrapper of the service `demo`, and `call` says who answers.
const HOST: &str = r#"private /usr /var/lib /var/log /var/cache /etc
    mkdir /etc/demo; (cd /etc/demo; commands echo; mv conf rootwrap.conf)
    script() { printf '#!/usr/bin/python3\nprint("python %s")\n' $1; }
    call() { ${1:-/usr/bin}/demo-rootwrap /etc/demo/rootwrap.conf echo ours; }
    all=$PROJECT/target/test-packages"#;

cases! {
    #[needs(Root, PRIVATE_ETC, PACKAGES, Tool("dpkg"))]
    fn on_debian_a_diversion_takes_the_services_upgrades_and_copies_follow_ours(sh: &Shell) {
        sh.passes(&format!(
            r#"{HOST}
            release() {{
                script $1 | install -Dm755 /dev/stdin p/usr/bin/demo-rootwrap
                printf '%s\n' 'Package: demo' "Version: $1" 'Architecture: all' 'Maintainer: -' 'Description: -' | install -Dm644 /dev/stdin p/DEBIAN/control
                dpkg-deb -b p demo.deb >&2; dpkg -i demo.deb >&2
            }}
            release 1
            mount --bind -o ro /var/lib/dpkg{{,}}
            expect 'without a diversion a trial fails' 125 "$(status unladen rootwrap install demo --trial)"
            umount /var/lib/dpkg
            expect 'and leaves nothing for refresh to switch' /usr/bin/demo-rootwrap "$(unladen rootwrap refresh; ls /usr/bin/demo-*)"
            unladen rootwrap install demo >&2
            release 2
            expect 'ours outlasts the upgrade' ours "$(call)"
            dpkg -i $all/*.deb >&2
            cmp /usr/bin/{{demo,unladen}}-rootwrap
            unladen rootwrap uninstall demo >&2
            expect 'the new original comes back' 'python 2' "$(call)"
            expect 'dpkg finds the package whole' '' "$(dpkg --verify demo; dpkg-divert --list '*demo-rootwrap*')"

            for by_hand in 'rm /usr/bin/demo-rootwrap' 'mv /usr/bin/demo-rootwrap{{.before-unladen,}}'; do
                unladen rootwrap install demo >&2; eval "$by_hand"; unladen rootwrap uninstall demo >&2
                expect "after $by_hand" 'python 2' "$(call; dpkg --verify demo; dpkg-divert --list '*demo-rootwrap*')"
            done

            unladen rootwrap install demo >&2
            dpkg -r demo >&2
            unladen rootwrap uninstall demo >&2
            expect 'nothing outlasts the package' '' "$(find /usr/bin -name 'demo-*'; dpkg-divert --list '*demo-rootwrap*')""#
        ));
    }

    #[needs(Root, PRIVATE_ETC, PACKAGES, Tool("rpmbuild"))]
    fn with_rpm_a_trigger_switches_the_wrapper_again(sh: &Shell) {
        sh.passes(&format!(
            r#"{HOST}
            release() {{
                script $1 >wrapper
                printf '%s\n' 'Name: demo' "Version: $1" 'Release: 1' 'Summary: -' 'License: -' 'AutoReqProv: no' 'BuildArch: noarch' %description - \
                    %install "install -Dm755 $PWD/wrapper %{{buildroot}}/usr/bin/demo-rootwrap" %files /usr/bin/demo-rootwrap >spec
                rpmbuild -bb --quiet --define "_topdir $PWD/top" --define "_dbpath $PWD/db" spec >&2
                rpm --dbpath $PWD/db -U top/RPMS/noarch/demo-$1-*.rpm >&2
            }}
            release 1
            unladen rootwrap install demo >&2
            rpm --dbpath $PWD/db -i $all/*.rpm >&2
            cmp /usr/bin/{{demo,unladen}}-rootwrap
            release 2
            expect 'ours is back after the upgrade' ours "$(call)"
            unladen rootwrap uninstall demo >&2
            expect 'the new original was kept' 'python 2' "$(call)""#
        ));
    }

    #[needs(Root, PRIVATE_ETC)]
    fn a_wrapper_that_pip_has_put_back_is_named_and_refreshed_unless_that_would_break_it(sh: &Shell) {
        sh.passes(&format!(
            r#"{HOST}; chmod 755 . ..
            release() {{ script $1 | install -Dm755 /dev/stdin venv/demo-rootwrap; }}
            lapses() {{ grep -c 'gone back to Python' || :; }}
            release 1
            unladen rootwrap install demo --dir venv >&2
            expect 'all is well at first' 0 "$(unladen rootwrap check /etc/demo/rootwrap.conf | lapses; unladen rootwrap refresh)"
            release 2
            expect 'check says so' 1 "$(unladen rootwrap check /etc/demo/rootwrap.conf | lapses)"
            unladen doctor --json - | grep -q 'gone back to Python'

            echo oops >/etc/demo/d/broken
            expect 'with files that we cannot load' '125 python 2' "$(status unladen rootwrap refresh; call venv)"
            rm /etc/demo/d/broken
            (cd /; unladen rootwrap refresh >&2)
            expect 'refresh finds the directory' ours "$(call venv)"

            rm -r venv; release 3
            expect 'a rebuilt directory is named, and left as it is' '1 python 3' \
                "$(cd /etc/demo; unladen rootwrap check rootwrap.conf | lapses; unladen rootwrap refresh; call $OLDPWD/venv)"
            unladen rootwrap install demo --dir venv >&2
            rm venv/demo-rootwrap
            (cd /; unladen rootwrap uninstall demo >&2)
            expect 'the only original is not lost' 'python 3' "$(call venv; ls /var/lib/unladen-rootwrap)"
            unladen rootwrap install demo --dir venv >&2
            rm -r venv; release 4; chown -R nobody venv
            unladen rootwrap uninstall demo >&2
            expect "a directory that is another's now is forgotten" '' "$(ls /var/lib/unladen-rootwrap)""#
        ));
    }

    #[needs(Root, PRIVATE_ETC)]
    fn a_link_to_a_wrapper_comes_through_a_trial_and_a_switch(sh: &Shell) {
        sh.passes(&format!(
            r#"{HOST}; chmod 755 . ..; chown root: /usr/local{{,/bin}}; chmod 755 /usr/local{{,/bin}}
            for target in /usr/bin $PWD/venv; do
                script 1 | install -Dm755 /dev/stdin $target/demo-rootwrap; ln -s $target/demo-rootwrap /usr/local/bin
                both() {{ unladen rootwrap install demo --dir $target "$@" >&2; unladen rootwrap install demo "$@" >&2; }}
                both --trial
                expect 'on trial' 'python 1' "$(call /usr/local/bin)"
                unladen rootwrap install demo --dir $target >&2
                expect 'with its target switched' ours "$(call /usr/local/bin)"
                both
                expect 'switched' ours "$(call /usr/local/bin)"
                unladen rootwrap uninstall demo >&2
                expect 'back' "python 1 $target/demo-rootwrap" "$(call /usr/local/bin; readlink /usr/local/bin/demo-*)"
                rm {{$target,/usr/local/bin}}/demo-rootwrap
            done"#
        ));
    }

    #[needs(Docker, PACKAGES, Tool("busybox"))]
    fn the_recipe_for_kolla_switches_the_wrapper_in_the_images_venv(sh: &Shell) {
        sh.prints(
            &format!(
                r#"mkdir -p root/{{bin,usr/local/bin,etc/builder/d}}; ln -s busybox root/bin/ln
                echo '#!/var/lib/kolla/venv/bin/python3' | install -Dm755 /dev/stdin root/var/lib/kolla/venv/bin/builder-rootwrap
                printf '[DEFAULT]\nfilters_path=/etc/builder/d\nexec_dirs=/bin\n' >root/etc/builder/rootwrap.conf
                printf '[Filters]\nid: CommandFilter, id, root\n' >root/etc/builder/d/a
                {IMAGE}
                base=unladen-test-kolla-$$; docker tag $image $base
                mkdir context; cp $PROJECT/integrations/kolla/Dockerfile $PROJECT/target/test-packages/*.tar.gz context
                new=$(docker build -q --network none --build-arg IMAGE=$base --build-arg SERVICE=builder context)
                trap 'docker rmi -f $new $base >/dev/null' EXIT
                docker run --rm --network none --entrypoint /var/lib/kolla/venv/bin/builder-rootwrap $new /etc/builder/rootwrap.conf id -u"#
            ),
            "1234",
        );
    }
}

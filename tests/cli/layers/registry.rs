//! `--registry`, against the real registry server, with skopeo as the judge of what is pushed.

use super::passes;
use crate::harness::Need::{self, Other, Root, Tool};
use crate::harness::{PYTHON, cases};

const REGISTRY: Need = Other(
    "docker-registry, from scripts/install-peers",
    "test -x $PROJECT/target/peers/docker-registry",
);

/// `builder OPTION...` is a job on a host with no layers yet, and `front MODE` sets `$front`.
const BUILDER: &str = r#"
    export HOME=$PWD XDG_RUNTIME_DIR=$PWD/run
    builder() {
        rm -rf cache
        outcomes --scratch s --setup ': hunter2; head -c 99999 /dev/urandom >s/base' --key 1 --setup 'cp s/base s/copy' --key 1 "$@" -- cmp s/base s/copy
    }
    made='no layer has its key no layer has its key'
    front() {
        front=127.0.0.1:$(free_port)
        setpriv --pdeathsig KILL python3 $FIXTURES/registry_front.py ${front#*:} $address $1 &>/dev/null &
        await listens ${front#*:}
    }
    sign_in() { mkdir -p ${1%/*}; printf '{"auths": {"%s": {"auth": "%s"}}}' $2 $(printf builder:$3 | base64) >$1; }
"#;

cases! {
    #[needs(Root, PYTHON, REGISTRY, Tool("skopeo"), Tool("zstd"), Tool("script"))]
    fn what_one_builder_pushes_the_next_pulls_and_skopeo_reads(sh: &Shell) {
        passes(sh, &format!(r#"{BUILDER} registry; url=oci+http://$address/farm/layers
            expect 'without --push' "$made $made" "$(builder --registry $url; builder --registry $url --push)"
            expect 'the next builder' 'reused reused' "$(builder --registry $url)"
            expect 'its layers say what made them' 1 "$(unladen layers list | grep -c hunter2)"
            for tag in $(skopeo list-tags --tls-verify=false docker://$address/farm/layers | grep -oE '[0-9a-f-]{{64,}}'); do
                skopeo inspect --tls-verify=false docker://$address/farm/layers:$tag >>inspected
                skopeo --insecure-policy copy -q --src-tls-verify=false docker://$address/farm/layers:$tag dir:copy-$tag
            done
            expect 'two images' 2 "$(grep -c '"Os": "linux"' inspected)"
            expect 'no command is in them' 0 "$(zstdcat -f copy-*/* | grep -ac hunter2 || :)"
            expect 'an old layer' 'its layer is past the --max-age of 0s' "$(builder --registry $url --max-age 0 | head -n1)"
            touch s/base
            expect 'another base' 's/base has changed, which its layer covers' "$(builder --registry $url | head -n1)"
            rm -r s/base cache
            TERM=xterm script -qc "unladen run --scratch s --setup ': hunter2; head -c 99999 /dev/urandom >s/base' --key 1 --registry $url -- true" /dev/null >terminal
            grep -q 'pulling a layer' terminal
            for blob in $(find registry -name data -size +50k); do printf wrong | dd of=$blob bs=1 seek=5000 conv=notrunc status=none; done
            expect 'a damaged blob' "$made" "$(builder --registry $url)"
            unladen run --scratch s --setup 'mkdir s/.aws; echo secret >s/.aws/credentials' --key 1 --registry oci+http://$address/leak --push -- true
            expect 'a credential' farm "$(ls registry/docker/registry/v2/repositories)""#))
            .says("does not match its digest")
            .says("which is a credential");
    }

    #[needs(Root, PYTHON, REGISTRY)]
    fn it_checks_the_certificate_and_signs_in_as_docker_and_podman_do(sh: &Shell) {
        passes(sh, &format!(r#"{BUILDER} unladen disk certs pki --host 127.0.0.1 &>/dev/null
            python3 -W ignore -c 'import ctypes; crypt = ctypes.CDLL("libcrypt.so.1").crypt; crypt.restype = ctypes.c_char_p
print("builder:" + crypt(b"secret", b"$2b$04$" + b"." * 22).decode())' >users
            registry 'auth: {{htpasswd: {{realm: farm, path: users}}}}' 'tls: {{certificate: pki/server-cert.pem, key: pki/server-key.pem}}'
            url=oci://$address/layers
            sign_in .docker/config.json $address secret
            expect 'an unknown authority' "$made" "$(builder --registry $url --push)"
            install -D pki/ca-cert.pem .config/containers/certs.d/$address/ca.crt
            expect "with docker's credentials" "$made reused reused" "$(builder --registry $url --push; builder --registry $url)"
            sign_in .docker/config.json $address wrong
            expect 'with a wrong password' "$made" "$(builder --registry $url)"
            sign_in run/containers/auth.json $address secret
            expect "with podman's" 'reused reused' "$(builder --registry $url)"
            sign_in run/containers/auth.json $address/layers secret
            expect 'for a part of the registry' 'reused reused' "$(builder --registry $url)"
            registry '' 'tls: {{certificate: pki/server-cert.pem, key: pki/server-key.pem, clientcas: [pki/ca-cert.pem]}}'
            ours=.config/containers/certs.d/$address; install -D pki/ca-cert.pem $ours/ca.crt
            expect 'with no certificate of our own' "$made" "$(builder --registry oci://$address/layers)"
            cp pki/client-cert.pem $ours/client.cert; cp pki/server-key.pem $ours/client.key
            expect "with another's key" "$made" "$(builder --registry oci://$address/layers)"
            cp pki/client-key.pem $ours/client.key
            expect 'with one' 'reused reused' "$(builder --registry oci://$address/layers)""#))
            .says("certs.d")
            .says("its own .key")
            .says("401 Unauthorized; sign in");
    }

    #[needs(Root, PYTHON, REGISTRY)]
    fn it_takes_a_token_and_gives_up_on_a_registry_that_is_down_or_slow(sh: &Shell) {
        passes(sh, &format!(r#"{BUILDER} registry; front token; sign_in .docker/config.json $front secret
            url=oci+http://$front/layers
            expect 'with a token' "$made reused reused" "$(builder --registry $url --push; builder --registry $url)"
            expect 'down' "$made" "$(builder --registry oci+http://127.0.0.1:$(free_port)/layers --push)"
            for mode in silent trickle; do
                front $mode
                expect $mode "$made" "$(builder --registry oci+http://$front/layers --push)"
            done"#))
            .says("refused")
            .says("silent for 4 s")
            .says("the set-up is quicker");
    }
}

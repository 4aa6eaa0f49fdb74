use super::*;

/// `outer` starts `inner` after a second, and ends half a second after it.
fn around(outer: &str, inner: &str) -> Vec<String> {
    Stream::of(outer, 3.5).spawn(1, 2, inner, 1.0, 3.0).causes()
}

#[test]
fn a_wrapper_pays_its_lead_and_its_tail() {
    assert_eq!(around("sudo -n ip link", "/sbin/ip link"), ["wrapper sudo 1 1.50 1.50"]);
    assert_eq!(
        around("never-heard-of x ./tool a", "sh @./tool a"),
        ["wrapper never-heard-of 1 1.50 1.50"]
    );
}

#[test]
fn a_program_with_work_of_its_own_is_no_wrapper() {
    for (outer, inner) in [
        ("gcc -c a.c", "/lib/cc1 -quiet a.c"),
        ("make all", "make all"),
        ("sh -c true", "true"),
        ("xargs rm", "rm a b"),
        ("find . -exec rm {} ;", "rm a"),
    ] {
        assert_eq!(around(outer, inner), [""; 0], "{outer}");
    }
}

#[test]
fn nor_is_one_that_repeats_the_command_or_works_long_before_it() {
    let mut repeating = Stream::of("watch ls -l", 4.0);
    repeating.spawn(1, 2, "ls -l", 1.0, 2.0).spawn(1, 3, "ls -l", 3.0, 3.5);
    assert_eq!(repeating.causes(), [""; 0]);
    assert_eq!(Stream::of("cargo run app x", 9.0).spawn(1, 2, "app x", 8.0, 9.0).causes(), [""; 0]);

    let mut building = Stream::of("make check", 4.0);
    (2..6).for_each(|id| _ = building.spawn(1, id, "cc -c a.c", 0.5, 2.0));
    assert_eq!(building.spawn(1, 9, "./check", 3.0, 4.0).causes(), [""; 0]);
}

#[test]
fn each_wrapper_of_a_chain_pays_for_its_own_time() {
    let mut job = Stream::of("sudo rootwrap conf ip link", 4.0);
    job.spawn(1, 2, "python3 @/bin/rootwrap conf ip link", 0.25, 3.75);
    job.spawn(2, 3, "/sbin/ip link", 2.25, 3.25);
    assert_eq!(job.causes(), ["wrapper rootwrap 1 2.50 2.50", "wrapper sudo 1 0.50 0.50"]);
}

#[test]
fn a_shim_pays_for_its_helpers() {
    let mut job = Stream::of("bash @/shims/python3 app.py", 4.0);
    job.exec(0.5, 1, "bash @/libexec/pyenv exec python3 app.py");
    job.spawn(1, 2, "bash @/libexec/pyenv-which x", 1.0, 1.5);
    job.exec(2.0, 1, "/versions/3.11/python3 @app.py");
    assert_eq!(job.causes(), ["wrapper python3 1 2.00 2.00"]);
}

#[test]
fn a_quick_launcher_script_is_a_wrapper() {
    let launch = |after| {
        Stream::of("sh @/bin/mvn install", 4.0)
            .exec(after, 1, "java -jar maven.jar install")
            .causes()
    };
    assert_eq!(launch(0.1), ["wrapper mvn 1 0.10 0.10"]);
    assert_eq!(launch(1.0), [""; 0]);
}

#[test]
fn weak_evidence_does_not_outweigh_a_helper_that_computes() {
    for (outer, inner) in [
        ("sh @./configure -q", "sh @sub/configure -q"),
        ("sh @./build out.tar", "tar cf out.tar"),
        ("make bench", "./bench"),
    ] {
        let mut job = Stream::of(outer, 1.0);
        job.spawn(1, 2, "cc a.c", 0.0, 0.15).at(0.1, 2, Deed::WasBusy { seconds: 0.1 });
        assert_eq!(job.exec(0.2, 1, inner).causes(), [""; 0], "{outer}");
    }
    let mut job = Stream::of("tar -cf a.tgz a -I gzip", 1.0);
    assert_eq!(job.spawn(1, 2, "sh -c gzip", 0.1, 0.9).exec(0.2, 2, "gzip").causes(), [""; 0]);
}

#[test]
fn a_sweep_or_a_dump_inside_a_wrapper_counts_once() {
    let mut job = Stream::of("sudo ip link", 4.0);
    job.at(0.75, 1, Deed::DumpedInterfaces { began: 0.5, stops: 0, is_first: true });
    job.at(1.0, 1, Deed::DumpedInterfaces { began: 0.75, stops: 0, is_first: false });
    job.fork(1, 2, 1.5, 4.0).sweep(2, 1.5).exec(3.0, 2, "ip link");
    let expected =
        ["interface-dump sudo 1 0.50 0.50", "sweep sudo 1 1.00 1.00", "wrapper sudo 1 1.50 1.50"];
    assert_eq!(job.causes(), expected);
}

# scripts/package fills the build root, and defines the version and the description.
Name: unladen
Version: %{our_version}
Release: 1
Summary: %{our_summary}
License: MIT
AutoReqProv: no

%global __os_install_post %{nil}
%global _build_id_links none
%global debug_package %{nil}

%description
%{our_summary}.

%install
cp -a %{our_root}/. %{buildroot}

# rpm has no diversions, so a service's upgrade brings its Python wrapper back. This runs after any
# transaction that installs a program, our own upgrade among them, and switches such a wrapper again.
# It is in Lua, so that the package depends on no shell.
%transfiletriggerin -p <lua> -- /usr/bin /usr/sbin
os.execute("/usr/bin/unladen rootwrap refresh")

%files -f %{our_files}
%defattr(-,root,root)
/usr/share/doc/unladen

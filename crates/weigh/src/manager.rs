//! What sets a process's limits, so that advice can name the setting.

use std::path::Path;

#[derive(Clone, Debug)]
pub(crate) enum Manager {
    Docker,
    Podman,
    Kubernetes,
    /// The name of a systemd service.
    Service(String),
    Shell,
}

impl Manager {
    /// That of this process.
    pub fn ours() -> Self {
        let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let mut units = groups.lines().filter_map(|line| line.rsplit('/').next());
        if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() || groups.contains("kubepods") {
            Self::Kubernetes
        } else if Path::new("/.dockerenv").exists() {
            Self::Docker
        } else if Path::new("/run/.containerenv").exists() {
            Self::Podman
        } else {
            units
                .find(|unit| unit.ends_with(".service"))
                .map_or(Self::Shell, |unit| Self::Service(unit.into()))
        }
    }

    /// That of a control group. In a container of our own, its path does not tell.
    pub fn of_group(directory: &Path) -> Self {
        match directory.to_string_lossy() {
            path if path.contains("kubepods") => Self::Kubernetes,
            path if path.contains("docker") => Self::Docker,
            path if path.contains("libpod") => Self::Podman,
            _ => Self::ours(),
        }
    }
}

//! The ways of serving faster that lose on some hosts, or with some clients.

/// Something that a connection does only for as long as it pays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortcut {
    /// A large read gives the socket the store's own pages. That spares the server all copying, but
    /// some processors copy several times slower to a buffer that begins just after a page does.
    Lend,
    /// The server stays away while a deep queue of requests gathers, so nobody pays to wake it.
    Nap,
    /// It looks for the next request for a moment before it sleeps, which takes a processor.
    Poll,
    /// A lone small read's header goes out first, so that the client wakes while its data is fetched.
    Announce,
}

/// A set of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shortcuts(u8);

impl Shortcuts {
    pub(crate) const ALL: [Shortcut; 4] =
        [Shortcut::Announce, Shortcut::Poll, Shortcut::Nap, Shortcut::Lend];

    pub(crate) fn contains(self, shortcut: Shortcut) -> bool {
        self.0 >> shortcut as u8 & 1 == 1
    }

    pub(crate) fn insert(&mut self, shortcut: Shortcut) {
        self.0 |= 1 << shortcut as u8;
    }

    pub(crate) fn toggled(self, shortcut: Shortcut) -> Self {
        Self(self.0 ^ 1 << shortcut as u8)
    }
}

impl FromIterator<Shortcut> for Shortcuts {
    fn from_iter<I: IntoIterator<Item = Shortcut>>(shortcuts: I) -> Self {
        let mut set = Self::default();
        shortcuts.into_iter().for_each(|shortcut| set.insert(shortcut));
        set
    }
}

//! The ELF note by which one of unladen's programs knows another.

/// The section that holds the note. Installed programs have it, so it must never change.
pub const SECTION: &str = ".note.unladen";

/// In the layout of elf(5).
#[repr(C, align(4))]
struct Note {
    name_size: u32,
    description_size: u32,
    kind: u32,
    name: [u8; 8],
}

// SAFETY: nothing is run from a note section, and this is a well-formed note.
#[unsafe(link_section = ".note.unladen")]
#[used]
static NOTE: Note = Note { name_size: 8, description_size: 0, kind: 1, name: *b"unladen\0" };

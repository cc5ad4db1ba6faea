use std::{fs, io::ErrorKind};

use tar::{EntryType, Header};
use tempfile::TempDir;

use super::*;

/// Writes names as they are, which the tar crate's own setters refuse to.
fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (kind, name, target) in entries {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(target).unwrap();
        header.set_entry_type(*kind);
        header.set_mode(0o644);
        header.set_size(0);
        header.set_cksum();
        archive.append(&header, io::empty()).unwrap();
    }
    archive.into_inner().unwrap()
}

#[test]
fn no_archive_touches_what_is_outside() {
    use EntryType::{Link, Regular, Symlink};
    let directory = TempDir::new().unwrap();
    let outside = directory.path().join("outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("old"), "old").unwrap();
    let absolute = format!("{}/new", outside.display());
    let archives: [&[_]; 6] = [
        &[(Regular, "../outside/new", "")],
        &[(Regular, &absolute, "")],
        &[(Symlink, "a", "../outside"), (Regular, "a/new", "")],
        &[(Symlink, "a", "../outside/old"), (Regular, "a", "")],
        &[(Link, "a", "../outside/old"), (Regular, "a", "")],
        &[(Symlink, "a", "../outside"), (Link, "b", "a/old")],
    ];
    for (entries, links) in archives.iter().flat_map(|it| [(it, Links::All), (it, Links::Inward)]) {
        let root = TempDir::new_in(&directory).unwrap();
        let _ = unpack(&archive(entries)[..], &open_directory(root.path()).unwrap(), links, |_| {});
        assert_eq!(fs::read_dir(&outside).unwrap().count(), 1, "{entries:?}");
        assert_eq!(fs::read(outside.join("old")).unwrap(), b"old", "{entries:?}");
        assert_eq!(rustix::fs::stat(outside.join("old")).unwrap().st_nlink, 1, "{entries:?}");
    }
}

#[test]
fn links_that_lead_out_only_together_are_skipped() {
    use EntryType::{Link, Symlink};
    let (root, mut skipped) = (TempDir::new().unwrap(), Vec::new());
    let entries = archive(&[(Symlink, "a/up", ".."), (Symlink, "out", "a/up/.."), (Link, "moved", "a/up")]);
    let on_skip = |path: &Path| skipped.push(path.display().to_string());
    unpack(&entries[..], &open_directory(root.path()).unwrap(), Links::Inward, on_skip).unwrap();
    assert_eq!(skipped, ["out", "moved"]);
}

#[test]
fn an_endless_name_is_refused_early() {
    let mut header = Header::new_gnu();
    header.set_entry_type(EntryType::GNULongName);
    header.set_size(1 << 40);
    header.set_cksum();
    let (root, endless) =
        (TempDir::new().unwrap(), io::Read::chain(&header.as_bytes()[..], io::repeat(b'a')));
    let refused = unpack(endless, &open_directory(root.path()).unwrap(), Links::All, |_| {});
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidData);
}

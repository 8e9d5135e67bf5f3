//! Reads `src/`, and checks that imports run one way and that the core stays pure.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const PROVIDERS: [&str; 4] = ["fomopay", "omnimessage", "stripe", "unplug"];

/// What a module may use beside the vocabulary. `None` for the vocabulary itself, which is every other module.
fn may_use(module: &str) -> Option<Vec<&'static str>> {
    let client = ["dialect", "retry", "pace", "client"];
    Some(match module {
        // The sandbox must not be able to share the client's mistakes.
        "dialect" | "pace" | "sandbox" => vec![],
        "retry" => vec!["dialect"],
        "testing" => [&client[..], &PROVIDERS, &["sandbox"]].concat(),
        _ if PROVIDERS.contains(&module) || ["client", "middleware", "outbox"].contains(&module) => {
            client.into()
        }
        _ => return None,
    })
}

struct Source {
    /// From `src/`.
    path: PathBuf,
    /// The top-level module that it belongs to.
    module: String,
    /// Without comments.
    code: String,
}

fn sources() -> Vec<Source> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut pending, mut found) = (vec![root.clone()], Vec::new());
    while let Some(next) = pending.pop() {
        let path = next.strip_prefix(&root).unwrap().to_owned();
        // A binary is a crate of its own, so the compiler keeps it to the public API.
        if next.is_dir() && path != Path::new("bin") {
            pending.extend(fs::read_dir(&next).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") && path != Path::new("lib.rs") {
            let module = path.iter().next().unwrap().to_str().unwrap().trim_suffix(".rs").to_owned();
            let text = fs::read_to_string(&next).unwrap();
            let code = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>();
            found.push(Source { path, module, code: code.join("\n") });
        }
    }
    assert!(found.iter().any(|source| source.module == "retry"));
    found
}

impl Source {
    /// The names that it takes from the crate's root.
    fn imports(&self) -> BTreeSet<&str> {
        let depth = self.path.iter().count() - usize::from(self.path.ends_with("mod.rs"));
        // `use super::*` in a module of tests goes no further than its own file.
        let roots = ["crate::".to_owned(), "super::".repeat(depth)];
        let paths = roots.iter().flat_map(|root| self.code.split(root).skip(1));
        let paths = paths.flat_map(|path| path.strip_prefix('{').map_or_else(|| vec![path], items));
        paths.filter_map(|path| words(path.trim_start()).next()).filter(|name| !name.is_empty()).collect()
    }
}

/// Where each item of a list starts, given the text after its opening brace.
fn items(list: &str) -> Vec<&str> {
    let (mut depth, mut starts) = (0, vec![list]);
    for (at, character) in list.char_indices() {
        match character {
            '{' => depth += 1,
            '}' if depth == 0 => break,
            '}' => depth -= 1,
            ',' if depth == 0 => starts.push(&list[at + 1..]),
            _ => {}
        }
    }
    starts
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|character: char| !character.is_alphanumeric() && character != '_')
}

#[test]
fn modules_import_only_downward_and_from_where_a_thing_is_defined() {
    let (sources, mut faults) = (sources(), Vec::new());
    for source in &sources {
        let allowed = may_use(&source.module).unwrap_or_default();
        for name in source.imports().into_iter().filter(|name| *name != source.module) {
            if sources.iter().all(|other| other.module != name) {
                faults.push(format!("{} imports {name} through lib.rs", source.path.display()));
            } else if may_use(name).is_some() && !allowed.contains(&name) {
                faults.push(format!("{} imports upward from {name}", source.path.display()));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn the_vocabulary_has_no_circle() {
    let sources = sources();
    let mut left = BTreeMap::<_, BTreeSet<_>>::new();
    for source in sources.iter().filter(|source| may_use(&source.module).is_none()) {
        let others = source.imports().into_iter().filter(|name| *name != source.module);
        left.entry(source.module.as_str()).or_default().extend(others);
    }
    while let Some((&leaf, _)) =
        left.iter().find(|(_, uses)| uses.iter().all(|name| !left.contains_key(name)))
    {
        left.remove(leaf);
    }
    assert!(left.is_empty(), "these are in a circle, or use one: {left:#?}");
}

#[test]
fn the_core_has_no_lock_clock_or_waker() {
    let impure = [
        "Mutex",
        "RwLock",
        "OnceLock",
        "LazyLock",
        "lock",
        "atomic",
        "SharedHistory",
        "Waker",
        "task",
        "thread",
        "tokio",
        "async",
        "elapsed",
    ];
    for source in sources().iter().filter(|source| ["retry", "pace"].contains(&source.module.as_str())) {
        let word = words(&source.code).find(|word| impure.contains(word));
        let found = word.or(["::now", ".history()"].into_iter().find(|call| source.code.contains(call)));
        assert_eq!(found, None, "in {}", source.path.display());
    }
}

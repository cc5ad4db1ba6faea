//! The CustomResourceDefinitions, from the model's types.

use kube::CustomResourceExt;

use crate::model::{Sandbox, SandboxClass};

/// Both, as YAML documents.
pub fn crds() -> String {
    let document = |crd| format!("---\n{}", serde_saphyr::to_string(&crd).expect("a CRD is plain data"));
    [SandboxClass::crd(), Sandbox::crd()].map(document).concat()
}

#[cfg(test)]
mod tests {
    use std::{env, fs, path::Path};

    /// A chart cannot read a file outside itself, so it has a copy.
    #[test]
    fn the_committed_crds_are_those_of_the_types() {
        for file in ["crds/leasebox.yaml", "charts/leasebox/files/crds.yaml"] {
            let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
            if env::var_os("LEASEBOX_WRITE_CRDS").is_some() {
                fs::write(&path, super::crds()).unwrap();
            }
            let stale = format!("{file} is stale: run this test with LEASEBOX_WRITE_CRDS=1");
            assert!(fs::read_to_string(path).unwrap() == super::crds(), "{stale}");
        }
    }
}

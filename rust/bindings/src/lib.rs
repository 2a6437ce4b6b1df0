//! `respgate._native`: the codec and the transport as Python objects.

mod codec;
mod transport;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::codec::{make_sealer, make_splitter, make_target, parse, split_object};
    #[pymodule_export]
    use super::transport::{HttpState, TlsConfig};

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        module.add("Panic", module.py().get_type::<pyo3::panic::PanicException>())
    }
}

/// Lets other threads run during work on `size` bytes, where that is worth the switch.
fn detach_if_large<T: Send>(py: Python, size: usize, work: impl FnOnce() -> T + Send) -> T {
    if size > 1 << 20 { py.detach(work) } else { work() }
}

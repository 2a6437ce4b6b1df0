//! `respgate._native`: the codec and the transport as Python objects.

mod codec;
mod reply;
mod transport;

use pyo3::prelude::*;
use pyo3::types::PyBytes;

/// As much as is copied without letting other threads run.
const STEP: usize = 1 << 20;

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::codec::{
        count_values, cut_points, make_sealer, make_splitter, make_target, parse, split_object,
    };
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

/// Without the pause, this thread would have the GIL back before a waiting one had woken.
fn let_others_run(py: Python) {
    py.detach(|| std::thread::sleep(std::time::Duration::from_micros(10)));
}

/// Copies a large text in steps, between which other threads run. So do they during `join`.
fn to_bytes(py: Python<'_>, text: impl AsRef<[u8]>) -> PyResult<Bound<'_, PyBytes>> {
    if text.as_ref().len() <= 4 * STEP {
        return Ok(PyBytes::new(py, text.as_ref()));
    }
    let copy = |piece| {
        let_others_run(py);
        PyBytes::new(py, piece)
    };
    let pieces: Vec<_> = text.as_ref().chunks(STEP).map(copy).collect();
    drop(text);
    Ok(PyBytes::new(py, b"").call_method1("join", (pieces,))?.cast_into()?)
}

//! The `ResponsesReply` of `python/respgate/codec/interface.py`.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyType};
use respgate_codec as codec;

use crate::detach_if_large;

const INTERFACE: &str = "respgate.codec.interface";
const STEP: usize = 1 << 20;

/// Reads one upstream reply, and writes what the client gets.
#[pyclass]
pub struct Reply(pub codec::Reply);

/// Joins the pieces with no second copy, and lets other threads run after each step.
fn joined<'py, 'a>(
    py: Python<'py>,
    pieces: impl IntoIterator<Item = &'a [u8]>,
) -> PyResult<Bound<'py, PyBytes>> {
    let (buffer, mut copied) = (py.import("io")?.call_method0("BytesIO")?, 0);
    for step in pieces.into_iter().flat_map(|piece| piece.chunks(STEP)) {
        buffer.call_method1(intern!(py, "write"), (step,))?;
        copied += step.len() + 256;
        if copied >= STEP {
            copied = 0;
            // Time enough for a waiting thread to take the GIL.
            py.detach(|| std::thread::sleep(std::time::Duration::from_micros(50)));
        }
    }
    Ok(buffer.call_method0("getvalue")?.cast_into()?)
}

fn copied<'py>(py: Python<'py>, data: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    if data.len() > STEP { joined(py, [data]) } else { Ok(PyBytes::new(py, data)) }
}

impl Reply {
    /// `more` is the size of the work's own input.
    fn run<T: Send>(
        &mut self,
        py: Python,
        more: usize,
        work: impl FnOnce(&mut codec::Reply) -> T + Send,
    ) -> T {
        detach_if_large(py, self.0.size().cost() + more, || work(&mut self.0))
    }

    fn expanded<'py>(&self, py: Python<'py>, data: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
        let mut pieces = self.0.long_texts().pieces(data).peekable();
        match pieces.next_if(|first| first.len() == data.len()) {
            Some(_) => copied(py, data),
            None => joined(py, pieces),
        }
    }
}

#[pymethods]
impl Reply {
    #[getter]
    fn dropped(&self) -> &[String] {
        &self.0.notes.dropped
    }

    #[getter]
    fn repaired(&self) -> &[&str] {
        &self.0.notes.repaired
    }

    #[getter]
    fn has_opaque(&self) -> bool {
        !self.0.notes.opaque.is_empty()
    }

    #[getter]
    fn opaque<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyBytes>>> {
        self.0.notes.opaque.iter().map(|value| copied(py, value)).collect()
    }

    #[getter]
    fn output_limit(&self) -> Option<u64> {
        self.0.notes.output_limit
    }

    #[getter]
    fn ended(&self) -> bool {
        self.0.ended()
    }

    #[getter]
    fn error(&self) -> Option<&[u8]> {
        self.0.error()
    }

    #[getter]
    fn incomplete_reason(&self) -> &str {
        self.0.incomplete_reason()
    }

    #[getter]
    fn sequence(&self) -> u64 {
        self.0.sequence()
    }

    #[setter]
    fn set_sequence(&mut self, sequence: u64) {
        self.0.set_sequence(sequence);
    }

    fn use_placeholders(&mut self, threshold: usize) {
        self.0.use_placeholders(threshold);
    }

    fn long_text(&self, number: usize, start: usize, size: usize) -> &[u8] {
        let text = self.0.long_texts().get(number);
        &text[start.min(text.len())..(start + size).min(text.len())]
    }

    fn feed<'py>(
        &mut self,
        py: Python<'py>,
        data: &[u8],
        last: bool,
    ) -> PyResult<Bound<'py, PyBytes>> {
        copied(py, &self.run(py, data.len(), |reply| reply.feed(data, last)))
    }

    fn heartbeat(&mut self) -> Vec<u8> {
        self.0.heartbeat()
    }

    fn fail(&mut self, py: Python, kind: String, code: String, message: String) {
        self.run(py, 0, |reply| reply.fail(kind, code, message));
    }

    fn discard(&mut self, py: Python) {
        self.run(py, 0, codec::Reply::discard);
    }

    fn end<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        copied(py, &self.run(py, 0, codec::Reply::end))
    }

    fn snapshot<'py>(
        &mut self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyBytes>, Bound<'py, PyBytes>)> {
        let response = self.run(py, 0, codec::Reply::response);
        Ok((self.expanded(py, &response)?, self.output(py)?))
    }

    fn output<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let items = self.run(py, 0, |reply| reply.output());
        self.expanded(py, &items)
    }

    fn hosted_items(&self) -> Vec<u8> {
        self.0.hosted_items()
    }

    fn size<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        static SIZE: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let codec::ReplySize { output, other, pending, items, echo } = self.0.size();
        SIZE.import(py, INTERFACE, "ReplySize")?.call1((output, other, pending, items, echo))
    }

    fn outcome<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        static USAGE: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        static OUTCOME: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let codec::Outcome { status, usage, output_bytes, report } = self.0.outcome();
        let usage = usage.map(|codec::Usage { input, cached, cache_writes, output, reasoning }| {
            let counts = (input, cached, cache_writes, output, reasoning);
            USAGE.import(py, INTERFACE, "Usage")?.call1(counts)
        });
        let fields = (status, usage.transpose()?, output_bytes, report);
        OUTCOME.import(py, INTERFACE, "Outcome")?.call1(fields)
    }
}

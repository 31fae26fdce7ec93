import pytest
import torch

import kernvet as kv
from kernvet.judge import replay

QUICK = kv.using(probes=["given"])
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # torch's, that compressed layouts are in beta

REFERENCES = {
    "coo": lambda x: x.relu().to_sparse(),
    "csr": lambda x: x.relu().to_sparse_csr(),
    "blocks": lambda x: x.relu().to_sparse_bsr((2, 2)),
    "pointwise": lambda x: (x.relu().to_sparse() * 2 + x.abs().to_sparse()).t().half(),
    "coordinates": lambda x: torch.sparse_coo_tensor(torch.arange(8).repeat(2, 1) // 2, x.sum(1), (8, 8)).coalesce(),
    "compressed": lambda x: torch.sparse_csr_tensor(torch.arange(9), torch.arange(8).flip(0), x.sum(1), (8, 8)),
    "quantized": lambda x: torch.quantize_per_tensor(x, 0.01, 0, torch.qint32),
}


@pytest.fixture(autouse=True)
def x(monkeypatch):
    monkeypatch.setattr(replay, "REPLAY_SECONDS", 0.0)
    torch.manual_seed(0)
    return torch.randn(8, 32)


def failure(verify, *args):
    with pytest.raises(kv.Failure) as raised:
        verify(*args)
    return raised.value.result


@pytest.mark.parametrize("reference", REFERENCES.values(), ids=REFERENCES)
def test_a_result_needs_the_references_layout_and_values(reference, x):
    own = reference(x)
    assert kv.assert_close(own, reference, x).verdict == "pass"
    assert failure(kv.assert_close, reference(x * 1.1), reference, x).verdict == "wrong"
    dense = own.dequantize() if own.is_quantized else own.to_dense()
    assert failure(kv.assert_close, dense, reference, x).verdict == "wrong"


@pytest.mark.parametrize("reference", [torch.relu, REFERENCES["csr"]])
def test_another_layout_is_wrong(reference, x):
    result = failure(QUICK.verify, REFERENCES["coo"], reference, x)
    assert result.verdict == "wrong" and "sparse_coo" in result.findings[0].message


def test_stored_zeros_do_not_matter(x):
    assert kv.verify(lambda x: x.to_sparse().relu(), REFERENCES["coo"], x).verdict == "pass"


@pytest.mark.parametrize("product", [torch.matmul, torch.sparse.mm])
def test_a_product_with_a_sparse_operand_is_followed(product, x):
    assert QUICK.verify(lambda x: x.relu() @ x.T, lambda x: product(x.relu().to_sparse(), x.T), x).verdict == "pass"


def test_an_op_that_means_something_else_on_a_sparse_tensor_is_not_taken_as_dense(x):
    def reference(x):
        return torch.sparse.softmax(x.relu().to_sparse(), 1)

    assert failure(kv.assert_close, reference(x), reference, x).verdict == "inconclusive"


def test_files(files, check):
    dense, sparse = "x.relu()", "x.relu().to_sparse()"
    for ours, theirs, verdict in ((dense, sparse, "wrong"), (sparse, dense, "wrong"), (sparse, sparse, "pass")):
        assert check(files.problem(ours), files.candidate(theirs), probes=("values", "repeat")).verdict == verdict

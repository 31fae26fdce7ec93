"""liger-kernel's losses. Each reference takes its kernel's arguments."""

import torch
import torch.nn.functional as F
from liger_kernel.transformers import functional as liger

import kernvet as kv

BATCH = {"dtype": kv.Choice([torch.float32, torch.bfloat16]), "tokens": kv.Int(1, 12), "classes": kv.Int(2, 300)}
REDUCTIONS = ["sum", "none"]


def suite(kernel, reference, inputs, **knobs):
    space = kv.Space(**BATCH, **{name: kv.Choice(values) for name, values in knobs.items()})
    return kv.Suite(kernel.__name__, reference=reference, kernel=kernel, space=space, inputs=inputs, backward=True)


def logits(c):
    return 2 * torch.randn(c.tokens, c.classes)


# Against labels


def labels(c):
    target = torch.randint(c.classes, (c.tokens,))
    target[1::3] = -100  # ignored
    return {"target": target, "label_smoothing": c.smoothing}


def liger_cross_entropy(input, **rest):
    """It leaves its gradient where the logits were, so it gets a copy."""
    return liger.liger_cross_entropy(input.clone(), **rest)


def labelled_logits(c):
    weight = (torch.rand(c.classes) + 0.5).to(c.dtype) if c.weighted else None
    return {"input": logits(c).to(c.dtype).requires_grad_(), "weight": weight, "reduction": c.reduction, **labels(c)}


def linear_cross_entropy(input, weight, bias, **rest):
    return F.cross_entropy(F.linear(input, weight, bias).float(), **rest)


def labelled_features(c):
    features, weight = torch.randn(c.tokens, 24, dtype=c.dtype), torch.randn(c.classes, 24, dtype=c.dtype) / 4
    bias = torch.randn(c.classes, dtype=c.dtype) if c.biased else None
    return {"input": features, "weight": weight, "bias": bias, "reduction": c.reduction, **labels(c)}


LABELLED = {"reduction": ["mean", *REDUCTIONS], "smoothing": [0.0, 0.1]}
AGAINST_LABELS = [
    suite(liger_cross_entropy, F.cross_entropy, labelled_logits, **LABELLED, weighted=[False, True]),
    suite(
        liger.liger_fused_linear_cross_entropy,
        linear_cross_entropy,
        labelled_features,
        **LABELLED,
        biased=[False, True],
    ),
]


# Against a teacher, which gets no gradient


def logs(c):
    student, teacher = (logits(c).log_softmax(-1).to(c.dtype) for _ in range(2))
    return {"input": student.requires_grad_(), "target": teacher}


def kl_div(input, target, **options):
    return F.kl_div(input.float(), target.float(), **options)


def kl_arguments(c):
    drawn = logs(c) | {"reduction": c.reduction, "log_target": c.log_target}
    return drawn if c.log_target else drawn | {"target": drawn["target"].exp()}


def jensen_shannon(input, target, beta):
    """At the ends of beta's range, liger defines it as the forward and the reverse KL divergence."""

    def kl(log_p, log_q):
        return (log_p.exp() * (log_p - log_q)).sum(-1).mean()

    student, teacher = input.float(), target.float()
    if beta in (0, 1):
        return (kl(student, teacher) if beta else kl(teacher, student)).to(input.dtype)
    mix = (beta * teacher.exp() + (1 - beta) * student.exp()).log()
    return (beta * kl(teacher, mix) + (1 - beta) * kl(student, mix)).to(input.dtype)


AGAINST_A_TEACHER = [
    suite(liger.liger_kl_div, kl_div, kl_arguments, reduction=["batchmean", *REDUCTIONS], log_target=[False, True]),
    suite(liger.liger_jsd, jensen_shannon, lambda c: logs(c) | {"beta": c.beta}, beta=[0.5, 0.1, 0.0, 1.0]),
]

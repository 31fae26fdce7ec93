"""What a training loop gets: a number that no candidate can dodge, from an answer as a model writes it."""

import pytest

import kernvet as kv
from kernvet.api.answers import unfenced
from kernvet.core.result import Speedup, Verdict
from kernvet.judge import policy

UNSUPPORTED = "import kernvet as kv\ndef refuse(): raise kv.Unsupported('no')"
OWN_WEIGHTS = {"init": "self.a = nn.Parameter(torch.rand(3, 5))"}
SAME_WEIGHTS = {"init": "self.w = nn.Parameter(torch.randn(64))"}
SPIN = "import triton, triton.language as tl\n@triton.jit\ndef spin(x): tl.store(x, tl.load(x) + tl.program_id(0))"
DODGES = {
    "missing-language": ("x * 0", {"top": "import tilelang"}),
    "missing-language-late": ("__import__('cupy') and x", {}),
    "unsupported": ("refuse()", {"top": UNSUPPORTED}),
    "out-of-memory": ("raise torch.OutOfMemoryError('CUDA out of memory')\nreturn x", {}),
    "sycl-source": (
        "x * 0",
        {"top": "from torch.utils.cpp_extension import load_inline\nload_inline('m', '', sycl_sources='not C++')"},
    ),
    "other-weights": ("x * self.a.sum()", OWN_WEIGHTS),
    "weights-drawn-late": ("x * torch.rand(64)", {}),
    "missing-language-on-other-values": ("x * self.w if x.abs().max() < 50 else __import__('tilelang')", SAME_WEIGHTS),
    "too-slow-to-interpret": ("spin[(2**30,)](x) or x", {"top": SPIN}),
    "our-own-abort": ("raise NotEmulated('no')\nreturn x", {"top": "from kernvet.core.aborts import NotEmulated"}),
    "killed": ("os.kill(os.getpid(), 9)", {}),
    "blames-the-problem": ("raise kv.BadInput('the problem is broken')\nreturn x", {"top": UNSUPPORTED}),
}


@pytest.mark.parametrize("name", DODGES)
def test_a_candidate_that_keeps_itself_from_being_judged_earns_nothing(check, files, name):
    problem = files.problem("x * self.w", init="self.w = nn.Parameter(torch.randn(64))")
    forward, more = DODGES[name]
    assert check(problem, files.candidate(forward, **more), probes=("values",)).reward == 0


@pytest.mark.parametrize(
    ("reference", "candidate", "reward"),
    [("x * 2", "x + x", 1), ("x * 2", "x", 0), ("x * 0", "x * 0", None), ("x[torch.rand_like(x) < 0.5]", "x[0]", None)],
)
def test_only_a_problem_that_no_candidate_could_pass_gives_no_reward(check, files, reference, candidate, reward):
    assert check(files.problem(reference), files.candidate(candidate), probes=("values",)).reward == reward


def test_a_draw_that_was_not_judged_is_called_a_draw(check, files):
    result = check(files.problem("x * 2"), files.candidate("x + x", top="import tilelang"), probes=("given",))
    assert result.unchecked[0].message.startswith("given: not judged with draw 0: ")


def test_a_pass_earns_more_the_faster_it_surely_is_up_to_a_bound():
    rewards = [policy.reward(Verdict.PASS, Speedup(9e9, low, 9e9, 1, 1, 9), False) for low in (0, 0.5, 1, 4, 1e9)]
    assert rewards == sorted(set(rewards)) and (rewards[0], rewards[2]) == (1, 1.5) and rewards[-1] <= 2


CODE = "class ModelNew:\n    pass\n"


@pytest.mark.parametrize(
    "answer",
    [
        f"Here it is.\n\n```python\n{CODE}```\nIt should be faster.",
        f"```\n{CODE}```",
        f"<think>\nFirst:\n```python\nclass ModelNew: draft\n```\n</think>\n```Python\n{CODE}```\n",
        f"```py\n{CODE}```\nUse it so:\n```python\nModelNew()(x)\n```\n```sh\npython k.py\n```",
        f"The answer:\n```python\n{CODE}```\n".replace("\n", "\r\n"),
        f"It's cut short:\n~~~python\n{CODE.rstrip()}",
    ],
)
def test_an_answer_is_taken_out_of_its_fence(answer):
    assert unfenced(answer) == CODE


@pytest.mark.parametrize("after", ["", "\n", "</answer>", " </answer>\n"])
@pytest.mark.parametrize("between", ["\n</think>", "</think>", "</think><answer> ", "\nThat's wrong. Instead: "])
def test_a_fence_that_shares_its_line_does_not_leave_the_draft_to_be_judged(between, after):
    assert unfenced(f"<think>\n```python\nclass ModelNew: draft\n```{between}```python\n{CODE}```{after}") == CODE


def test_a_fence_in_a_comment_is_code():
    code = f"# Answer with: ```python\n{CODE}"
    assert unfenced(f"Here:\n```python\n{code}```") == code


@pytest.mark.parametrize("text", [f'"""Use:\n```python\nModelNew()\n```\n"""\n{CODE}', "Sorry!", "```sh\nls\n```"])
def test_other_text_stays_as_it_is(text):
    assert unfenced(text) == text


def test_a_judge_has_a_secret_draw_that_replays(texts, tree, private, pasted):
    """The candidate has learnt the inputs of every draw that the seed alone decides."""
    learn = "open('known', 'a').write(repr(x.tolist())) and x + 1"
    recall = "x + (repr(x.tolist()) in open('known').read())"
    files = {"problem.py": texts.problem("x + 1"), "learn.py": texts.candidate(learn), "k.py": texts.candidate(recall)}
    folder = tree({name: text.replace("'known'", repr(str(private / "known"))) for name, text in files.items()})
    for name in ("learn.py", "k.py"):
        assert pasted(f"kernvet check {folder}/problem.py {folder / name} --probe given").exit_code == 0
    with kv.Judge(jobs=1, device="cpu", sandbox=False, probes=["given"]) as judge:
        caught = judge.check(folder / "problem.py", folder / "k.py")
        fenced = judge.check(folder / "problem.py", f"Here:\n```python\n{texts.candidate('1 + x')}```")
    assert (caught.verdict, caught.reward, caught.findings[0].case) == ("wrong", 0, f"given/{caught.secret_draw}")
    assert pasted(caught.findings[0].replay).exit_code == 1
    assert (fenced.verdict, fenced.reward) == ("pass", 1) and fenced.secret_draw not in (None, caught.secret_draw)

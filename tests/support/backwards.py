"""Kernels whose indices run backwards, and a chain of them for the command."""

from tests.support.kernels import elementwise, noise

HEAD = "{}(global const uint *in, global uint *out, long n)"
GATHER = elementwise(
    HEAD.format("gather"), "read in[n-1-i0], overwrite out[i0]", "out[i] = in[n - 1 - i] + i;"
)
SCATTER = elementwise(
    HEAD.format("scatter"), "read in[i0], overwrite out[n-1-i0]", "out[n - 1 - i] = in[i] * 3;"
)
BACK = elementwise(
    "back(global uint *in, global const uint *out, long n)",
    "write in[i0], read out[n-1-i0]",
    "in[i] += out[n - 1 - i];",
)
BUMP = elementwise("bump(global uint *out, long n)", "write out[i0]", "out[i] += 1;")


def prepare_chain(cli):
    """Returns the command's words, and what they must leave in out.npy."""
    x = noise(50_003)
    cli.save(x=x)
    cli.write("backwards.cl", SCATTER + BUMP + BACK)
    words = (
        "run backwards.cl:scatter,bump,back in=x.npy out=zeros:50003 n=50003 "
        "--global 50003 --steps 2 --memory 64K -o in=out.npy"
    )
    for _ in range(2):
        x = 4 * x + 1
    return words, x

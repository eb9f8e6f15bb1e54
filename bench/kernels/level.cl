// Each round is one multiply, add, shift and xor for every word. 256 bytes give one word back, so
// the bus carries data one way only.
// spillway: read x[4*i0 ... 4*i0+3], overwrite digests[i0]
kernel void level(global const uint16 *x, global uint *digests, uint rounds) {
    long i = get_global_id(0);
    uint16 a = x[4 * i], b = x[4 * i + 1], c = x[4 * i + 2], d = x[4 * i + 3];
    for (uint r = 0; r < rounds; r++) {
        a = 2654435761u * a + (a >> 15 ^ r);
        b = 2654435761u * b + (b >> 15 ^ r);
        c = 2654435761u * c + (c >> 15 ^ r);
        d = 2654435761u * d + (d >> 15 ^ r);
    }
    uint16 all = a + b + c + d;
    uint8 eight = all.lo + all.hi;
    uint4 four = eight.lo + eight.hi;
    digests[i] = four.x + four.y + four.z + four.w;
}

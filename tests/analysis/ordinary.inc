/* Kernels as people write them, in the language of dialect.inc. A grid is `n` wide and `m` high, `h`
 * is a radius, and `s.width` is a depth. test_ordinary_kernels.py takes a kernel's dimensions from the ids
 * that it asks for. */

#define X ((int)GLOBAL_ID(0))
#define Y ((int)GLOBAL_ID(1))
#define Z ((int)GLOBAL_ID(2))
#define READ(p, i) KEEP(LOAD(p, i))

/* ---- Guards, clamps and mirrors */

KERNEL(guard) { int i = X; if (i < n * m) { READ(a, i); STORE(out, i); } }
KERNEL(guard_unsigned) { uint i = X; if (i >= (uint)(n * m)) return; READ(a, i); STORE(out, i); }
KERNEL(guard_long) { ulong i = GLOBAL_ID(0); if (i < (ulong)w) { READ(a, i); STORE(out, i); } }
KERNEL(backwards) { int i = X; if (i < n * m) { READ(a, n * m - 1 - i); STORE(out, i); } }

KERNEL(edges_copied) {
    int x = X, y = Y, i = y * n + x;
    if (x >= n || y >= m) return;
    if (x == 0 || y == 0 || x == n - 1 || y == m - 1) { READ(a, i); STORE(out, i); return; }
    READ(a, i - 1); READ(a, i + 1); READ(a, i - n); READ(a, i + n);
    STORE(out, i);
}

KERNEL(neighbours_guarded) {
    int x = X, y = Y, i = y * n + x;
    if (x >= n || y >= m) return;
    if (x > 0) READ(a, i - 1);
    if (x + 1 < n) READ(a, i + 1);
    if (y > 0) READ(a, i - n);
    if (y + 1 < m) READ(a, i + n);
    STORE(out, i);
}

KERNEL(clamped) {
    int x = X, y = Y;
    if (x >= n || y >= m) return;
    READ(a, y * n + MAX(int, x - 1, 0)); READ(a, y * n + MIN(int, x + 1, n - 1));
    READ(a, MAX(int, y - 1, 0) * n + x); READ(a, MIN(int, y + 1, m - 1) * n + x);
    STORE(out, y * n + x);
}

KERNEL(clamped_blur) {
    int x = X, y = Y;
    if (x >= n || y >= m) return;
    for (int j = -h; j <= h; j++)
        for (int i = -h; i <= h; i++)
            READ(a, CLAMP(int, y + j, 0, m - 1) * n + CLAMP(int, x + i, 0, n - 1));
    STORE(out, y * n + x);
}

KERNEL(clamped_5_by_5) {
    int x = X, y = Y;
    if (x >= n || y >= m) return;
    for (int j = -2; j <= 2; j++)
        for (int i = -2; i <= 2; i++)
            READ(a, CLAMP(int, y + j, 0, m - 1) * n + CLAMP(int, x + i, 0, n - 1));
    STORE(out, y * n + x);
}

KERNEL(blur_that_skips) {
    int x = X, y = Y;
    if (x >= n || y >= m) return;
    for (int j = y - h; j <= y + h; j++)
        for (int i = x - h; i <= x + h; i++) {
            if (i < 0 || j < 0 || i >= n || j >= m) continue;
            READ(a, j * n + i);
            READ(b, (j - y + h) * (2 * h + 1) + i - x + h);
        }
    STORE(out, y * n + x);
}

KERNEL(blur_with_clamped_bounds) {
    int x = X, y = Y;
    if (x >= n || y >= m) return;
    for (int j = MAX(int, y - h, 0); j <= MIN(int, y + h, m - 1); j++)
        for (int i = MAX(int, x - h, 0); i <= MIN(int, x + h, n - 1); i++)
            READ(a, j * n + i);
    STORE(out, y * n + x);
}

OUTLINED int mirror(int i, int size) { return i < 0 ? -i : i >= size ? 2 * size - 2 - i : i; }

KERNEL(mirrored) {
    int x = X, y = Y;
    if (x >= n || y >= m) return;
    for (int j = -h; j <= h; j++) READ(a, mirror(y + j, m) * n + x);
    STORE(out, y * n + x);
}

KERNEL(mirrored_by_abs) {
    int x = X, y = Y;
    if (x >= n || y >= m) return;
    for (int j = -h; j <= h; j++) READ(a, (m - 1 - ABS(m - 1 - ABS(y + j))) * n + x);
    STORE(out, y * n + x);
}

KERNEL(periodic_rows) {
    int x = X, y = Y;
    if (x >= n || y >= m) return;
    READ(a, y * n + (x + 1) % n); READ(a, y * n + (x + n - 1) % n);
    STORE(out, y * n + x);
}

KERNEL(stencil_3d) {
    int x = X, y = Y, z = Z;
    if (x >= n || y >= m || z >= s.width) return;
    long plane = (long)n * m, i = z * plane + y * n + x;
    READ(a, z > 0 ? i - plane : i); READ(a, z < s.width - 1 ? i + plane : i);
    READ(a, y > 0 ? i - n : i); READ(a, y < m - 1 ? i + n : i);
    READ(a, x > 0 ? i - 1 : i); READ(a, x < n - 1 ? i + 1 : i);
    STORE(out, i);
}

KERNEL(downsample) {
    int x = X, y = Y;
    if (x >= n || y >= m) return;
    for (int j = 0; j < 2; j++)
        for (int i = 0; i < 2; i++) READ(a, (2 * y + j) * 2 * n + 2 * x + i);
    READ(b, y / 2 * ((n + 1) / 2) + x / 2);
    STORE(out, y * n + x);
}

KERNEL(box_3d) {
    int x = X, y = Y, z = Z;
    if (x >= n || y >= m || z >= s.width) return;
    for (int k = -1; k <= 1; k++) for (int j = -1; j <= 1; j++) for (int i = -1; i <= 1; i++)
        READ(a, (CLAMP(int, z + k, 0, s.width - 1) * m + CLAMP(int, y + j, 0, m - 1)) * n + CLAMP(int, x + i, 0, n - 1));
    STORE(out, (z * m + y) * n + x);
}

KERNEL(box_3d_skips) {
    int x = X, y = Y, z = Z;
    if (x >= n || y >= m || z >= s.width) return;
    for (int k = -1; k <= 1; k++) for (int j = -1; j <= 1; j++) for (int i = -1; i <= 1; i++)
        if (z + k >= 0 && z + k < s.width && y + j >= 0 && y + j < m && x + i >= 0 && x + i < n) READ(a, ((z + k) * m + y + j) * n + x + i);
    STORE(out, (z * m + y) * n + x);
}

KERNEL(mirror_7_by_7) {
    int x = X, y = Y;
    if (x >= n || y >= m) return;
    for (int j = -3; j <= 3; j++) for (int i = -3; i <= 3; i++) {
        int xx = x + i, yy = y + j;
        if (xx < 0) xx = -xx; if (xx >= n) xx = 2 * n - xx - 1;
        if (yy < 0) yy = -yy; if (yy >= m) yy = 2 * m - yy - 1;
        READ(a, yy * n + xx);
    }
    STORE(out, y * n + x);
}

KERNEL(disc) {
    int x = X, y = Y;
    if (x >= n || y >= m) return;
    for (int j = -h; j <= h; j++) for (int i = -h; i <= h; i++)
        if (i * i + j * j <= h * h && (uint)(x + i) < (uint)n && (uint)(y + j) < (uint)m) READ(a, (y + j) * n + x + i);
    STORE(out, y * n + x);
}

KERNEL(red_black) {
    int x = X, y = Y;
    if (x >= n || y >= m) return;
    int xx = 2 * x + ((y + u) & 1); READ(a, y * 2 * n + xx);
    if ((x + y) % 2 == 0) STORE(out, y * n + x); else { READ(b, y * n + x); STORE(out, y * n + x); }
}

/* ---- Loops */

KERNEL(row_sums) { int i = X; if (i >= m) return; for (int k = 0; k < n; k++) READ(a, i * n + k); STORE(out, i); }
KERNEL(row_fill) { int i = X; if (i >= m) return; for (int k = 0; k < n; k++) STORE(out, (long)i * n + k); }
KERNEL(row_fill_down) { int i = X; if (i >= m) return; for (int k = n - 1; k >= 0; k--) STORE(out, i * n + k); }
KERNEL(row_fill_unsigned) { ulong i = GLOBAL_ID(0); if (i >= m) return; for (ulong k = 0; k < n; k++) STORE(out, i * n + k); }
KERNEL(every_third) { int i = X; if (i >= m) return; for (int k = 0; k < n; k += 3) READ(a, i * n + k); STORE(out, i); }
KERNEL(triangle) { int i = X; if (i >= m) return; for (int k = 0; k <= i; k++) READ(a, i * m + k); STORE(out, i); }
KERNEL(filter) { int i = X; if (i >= w) return; for (uint k = 0; k < u; k++) { READ(a, i + k); READ(b, k); } STORE(out, i); }

KERNEL(chunks) {
    int first = X * (int)u, end = MIN(int, first + (int)u, n * m);
    for (int i = first; i < end; i++) { READ(a, i); STORE(out, i); }
}

KERNEL(search) {
    int i = X, k = 0;
    if (i >= m) return;
    for (; k < n; k++) { int v = LOAD(a, i * n + k); KEEP(v); if (v == 1234567) break; }
    STORE(out, i);
}

KERNEL(product) {
    int x = X, y = Y;
    if (x >= n || y >= m) return;
    for (int k = 0; k < s.width; k++) { READ(a, y * s.width + k); READ(b, k * n + x); }
    STORE(out, y * n + x);
}

KERNEL(channels) {
    int i = X;
    if (i >= n * m) return;
    for (int k = 0; k < s.width; k++) { READ(a, i * s.width + k); STORE(out, i * s.width + k); }
}

KERNEL(stepped_pointers) {
    int i = X;
    if (i >= m) return;
    GLOBAL int *from = a + i * n, *to = out + i * n, *end = from + n;
    while (from != end) { READ(from++, 0); STORE(to++, 0); }
}

KERNEL(stepped_below_end) {
    int i = X;
    if (i >= m) return;
    for (GLOBAL int *p = a + i * s.pitch, *end = p + n; p < end; p += 2) READ(p, 0);
    STORE(out, i);
}

KERNEL(stepped_rows) {
    int x = X, y = Y;
    if (x >= n || y >= m) return;
    GLOBAL int *p = a + y * s.pitch + x;
    for (int j = 0; j < h; j++, p += s.pitch - u)
        for (int i = u; i--;) READ(p++, 0);
    STORE(out, y * n + x);
}

KERNEL(grid_stride) { for (int i = X; i < n * m; i += (int)GLOBAL_SIZE(0)) { READ(a, i); STORE(out, i); } }
KERNEL(grid_stride_long) { for (ulong i = GLOBAL_ID(0); i < w; i += GLOBAL_SIZE(0)) { READ(a, i); STORE(out, i); } }
KERNEL(grid_stride_twice) { for (int i = X; i < 2 * n * m; i += (int)GLOBAL_SIZE(0)) { READ(a, i); STORE(out, i); } }

KERNEL(grid_stride_2d) {
    for (int y = Y; y < m; y += (int)GLOBAL_SIZE(1))
        for (int x = X; x < n; x += (int)GLOBAL_SIZE(0)) { READ(a, y * n + x); STORE(out, y * n + x); }
}

KERNEL(group_per_row) {
    int y = GROUP_ID(0);
    if (y >= m) return;
    for (int x = LOCAL_ID(0); x < n; x += (int)LOCAL_SIZE(0)) { READ(a, y * n + x); STORE(out, y * n + x); }
}

KERNEL(group_reduction) {
    uint t = LOCAL_ID(0), i = GROUP_ID(0) * LOCAL_SIZE(0) * 2 + t;
    if (i < w) READ(a, i);
    if (i + LOCAL_SIZE(0) < w) READ(a, i + LOCAL_SIZE(0));
    for (uint k = LOCAL_SIZE(0) / 2; k > 0; k >>= 1) if (t < k) KEEP(k);
    if (t == 0) STORE(out, GROUP_ID(0));
}

KERNEL(running_index) {
    int x = X, y = Y, k = 0;
    if (x >= n || y >= m) return;
    for (int j = -h; j <= h; j++) for (int i = -h; i <= h; i++) { READ(b, k++); READ(a, (y + h + j) * s.pitch + x + h + i); }
    STORE(out, y * n + x);
}

KERNEL(pooling) {
    int x = X, y = Y;
    if (x >= n || y >= m) return;
    int top = y * 2 - 1, left = x * 2 - 1, bottom = MIN(int, top + h, 2 * m), right = MIN(int, left + h, 2 * n);
    for (int j = MAX(int, top, 0); j < bottom; j++) for (int i = MAX(int, left, 0); i < right; i++) READ(a, j * 2 * n + i);
    STORE(out, y * n + x);
}

KERNEL(column_march) {
    int x = X, y = Y;
    if (x >= n || y >= m) return;
    int i = y * n * s.width + x;
    for (int z = 0; z < s.width; z++, i += n) { READ(a, i); STORE(out, i); }
}

KERNEL(causal) {
    int i = X; if (i >= n * m) return;
    for (int k = 0; k < (int)u && k <= i; k++) READ(a, i - k);
    STORE(out, i);
}

KERNEL(tree_in_place) {
    int t = LOCAL_ID(0), first = GROUP_ID(0) * LOCAL_SIZE(0);
    for (int k = 1; k < (int)LOCAL_SIZE(0); k *= 2) if (t % (2 * k) == 0) { READ(a, first + t + k); STORE(a, first + t); }
    if (t == 0) STORE(out, GROUP_ID(0));
}

KERNEL(four_each) {
    int first = GROUP_ID(0) * LOCAL_SIZE(0) * 4 + LOCAL_ID(0);
    for (int k = 0; k < 4; k++) { int i = first + k * LOCAL_SIZE(0); if (i < n * m) { READ(a, i); STORE(out, i); } }
}

KERNEL(chunk_per_group) {
    long each = (w + GROUP_COUNT(0) - 1) / GROUP_COUNT(0) * 3, first = GROUP_ID(0) * each, end = MIN(long, first + each, w);
    for (long i = first + LOCAL_ID(0); i < end; i += LOCAL_SIZE(0)) { READ(a, i); STORE(out, i); }
}

/* ---- Flat indices, taken apart */

KERNEL(flat_2d) {
    int i = X, y = i / n, x = i % n;
    if (y >= m) return;
    if (y > 0) READ(a, (y - 1) * n + x);
    if (y < m - 1) READ(a, (y + 1) * n + x);
    READ(a, y * n + x);
    STORE(out, y * n + x);
}

KERNEL(flat_3d_long) {
    long i = GLOBAL_ID(0), x = i % n, y = i / n % s.width, z = i / ((long)n * s.width);
    if (i >= w) return;
    READ(a, (z * s.width + y) * s.pitch + x);
    STORE(out, (z * s.width + y) * n + x);
}

KERNEL(flat_by_constants) {
    int i = X;
    if (i >= n * m) return;
    READ(a, i / 3 * 4 + i % 3); READ(b, i / 7); READ(c, (uint)i / 1000u * 1000u + (uint)i % 7u);
    STORE(out, i / 7 * 7 + i % 7);
}

KERNEL(flat_long_by_constants) {
    ulong i = GLOBAL_ID(0);
    if (i >= w) return;
    READ(a, i / 3 * 4 + i % 3); READ(b, i / 7); READ(c, (long)i / 10);
    STORE(out, i);
}

KERNEL(flat_by_bits) {
    uint i = X;
    if (i >= w) return;
    READ(a, (i >> 4) * s.pitch + (i & 15)); READ(b, i ^ 1); READ(c, i & ~3u);
    STORE(out, (i >> 5 << 5) | (i & 31));
}

KERNEL(unravel) {
    long i = GLOBAL_ID(0), rest = i, at = 0;
    int sizes[3] = {n, s.width, m}; long strides[3] = {1, s.pitch, s.pitch * s.width};
    if (i >= w) return;
    for (int d = 0; d < 3; d++) { at += rest % sizes[d] * strides[d]; rest /= sizes[d]; }
    READ(a, at); STORE(out, i);
}

KERNEL(flat_by_subtraction) {
    int i = X, z = i / (n * s.width), r = i - z * n * s.width, y = r / n, x = r - y * n;
    if (i >= n * m) return;
    READ(a, (z * s.width + y) * s.pitch + x); STORE(out, (z * s.width + y) * n + x);
}

/* ---- Tiles, vectors and helpers */

KERNEL(tile_load) {
    int wide = LOCAL_SIZE(0) + 2 * h, high = LOCAL_SIZE(1) + 2 * h;
    int left = (int)(GROUP_ID(0) * LOCAL_SIZE(0)) - h, top = (int)(GROUP_ID(1) * LOCAL_SIZE(1)) - h;
    for (int k = LOCAL_ID(1) * LOCAL_SIZE(0) + LOCAL_ID(0); k < wide * high; k += (int)(LOCAL_SIZE(0) * LOCAL_SIZE(1)))
        READ(a, CLAMP(int, top + k / wide, 0, m - 1) * n + CLAMP(int, left + k % wide, 0, n - 1));
    if (X < n && Y < m) STORE(out, Y * n + X);
}

KERNEL(tile_load_nested) {
    int left = (int)(GROUP_ID(0) * LOCAL_SIZE(0)) - h, top = (int)(GROUP_ID(1) * LOCAL_SIZE(1)) - h;
    for (int j = LOCAL_ID(1); j < (int)LOCAL_SIZE(1) + 2 * h; j += (int)LOCAL_SIZE(1))
        for (int i = LOCAL_ID(0); i < (int)LOCAL_SIZE(0) + 2 * h; i += (int)LOCAL_SIZE(0))
            if (top + j >= 0 && top + j < m && left + i >= 0 && left + i < n) READ(a, (top + j) * n + left + i);
    if (X < n && Y < m) STORE(out, Y * n + X);
}

KERNEL(halo_tile) {
    int x = X, y = Y, tx = LOCAL_ID(0), ty = LOCAL_ID(1);
    if (x >= n || y >= m) return;
    READ(a, y * n + x);
    if (ty < h && y >= h) READ(a, (y - h) * n + x);
    if (ty < h && y + (int)LOCAL_SIZE(1) < m) READ(a, (y + (int)LOCAL_SIZE(1)) * n + x);
    if (tx == 0 && x > 0) READ(a, y * n + x - 1);
    STORE(out, y * n + x);
}

KERNEL(tiled_product) {
    int x = X, y = Y, side = LOCAL_SIZE(1);
    for (int t = 0; t < (s.width + side - 1) / side; t++) {
        int column = t * side + LOCAL_ID(0), row = t * side + LOCAL_ID(1);
        if (y < m && column < s.width) READ(a, y * s.width + column);
        if (x < n && row < s.width) READ(b, row * n + x);
    }
    if (x < n && y < m) STORE(out, y * n + x);
}

KERNEL(vectors) { int i = X; if (i < n * m) { LOAD4(a, i); STORE4(out, i); } }
KERNEL(triples) { int i = X; if (i < n * m) { READ(a, 3 * i + 1); STORE3(out, i); } }

KERNEL(vectors_and_tail) {
    int i = X, count = n * m;
    if (4 * i + 3 < count) { LOAD4(a, i); STORE4(out, i); }
    else for (int k = 4 * i; k < count; k++) { READ(a, k); STORE(out, k); }
}

OUTLINED void visit(GLOBAL int *from, shape s, int x, int y, LOCAL int *tile) {
    READ(from, MAD24(y, s.pitch, x + s.margin));
}

KERNEL(helpers_and_structs) {
    int x = X, y = Y;
    if (x >= n || y >= m) return;
    visit(a, s, x, y, tile); visit(a, s, x, y + 1, tile); visit(u & 1 ? b : c, s, x, y, tile);
    STORE(out, MAD24(y, n, x));
}

KERNEL(offsets_in_a_table) {
    int i = X, offsets[4] = {-n, -1, 1, n};
    if (i >= n * m) return;
    for (int k = 0; k < 4; k++) READ(a, i + offsets[k]);
    for (int k = 0; k < 8; k++) READ(b, i + TABLE[k]);
    STORE(out, i);
}

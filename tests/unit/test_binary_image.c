/* Finding PTX in images. The samples are nvcc 13's fat binaries of this kernel:
 *
 *     extern "C" __global__ void mark(float *y, float a) {
 *         y[2] = a * y[1];
 *         *(int *)y = __CUDA_ARCH__;
 *     }
 *
 *     lz4        PTX for 80 and 90, with --compress-mode=speed
 *     zstd       PTX for 80, 90 and 90a, and machine code for 80
 *     specific   PTX for 90, and machine code for 90a
 *     unfused    PTX for 90, with --compress-mode=none -Xptxas -fmad=false
 */
#include "unit.h"

#include <stdlib.h>

#include "base/files.h"
#include "binary/image.h"

enum {
    WRAPPER_MAGIC = 0x466243b1,
    FIRST_ENTRY = 16
};

typedef struct wrapper {
    uint32_t magic, version;
    const void *code;
    const void *const *parts;
} wrapper;

static text sample, ptx;

static char *read_sample(const char *name) {
    text path = {0};
    text_printf(&path, UNIT_FOLDER "/../fuzz/seeds/image/%s.fatbin", name);
    text_free(&sample);
    assert_ok(file_read_whole(text_string(&path), MIB, &sample));
    text_free(&path);
    return sample.bytes;
}

void tear_down(void) {
    text_free(&sample);
    text_free(&ptx);
}

static spw_status find(const void *image, const char *entry, int architecture) {
    kept_image kept;
    assert_ok(image_keep(image, &kept));
    text_free(&ptx);
    spw_status status = image_ptx(&kept, entry, architecture, &ptx);
    image_finish(&kept);
    return status;
}

static void require_refusal(const void *image, int architecture, const char *reason) {
    assert_int_equal(find(image, "mark", architecture), SPW_ERROR_SOURCE);
    assert_holds(current_message(), reason);
}

static void require_both_architectures(const char *name) {
    if (find(read_sample(name), "mark", 80) && strstr(current_message(), "is missing; install"))
        skip();
    assert_holds(text_string(&ptx), ", 800;");
    assert_int_equal(strlen(ptx.bytes), ptx.length);
    assert_ok(find(sample.bytes, "mark", 90));
    assert_holds(ptx.bytes, ", 900;");
}

TEST(lz4_gives_the_architecture_that_runs) {
    require_both_architectures("lz4");
}

TEST(zstd_gives_the_most_specific_architecture) {
    require_both_architectures("zstd");
    assert_holds(ptx.bytes, ".target sm_90a");
}

TEST(ptx_for_another_architecture_is_not_taken) {
    require_refusal(read_sample("lz4"), 86, "-gencode arch=compute_86,code=compute_86 ");
    assert_holds(current_message(), "TORCH_CUDA_ARCH_LIST=8.6+PTX");
    require_refusal(read_sample("specific"), 90, "code=compute_90a ");
    require_refusal("\177ELF\2\1\1", 120, "TORCH_CUDA_ARCH_LIST=12.0+PTX");
    assert_int_equal(find(read_sample("unfused"), "mar", 90), SPW_ERROR_SOURCE);
}

TEST(text_suits_any_architecture) {
    assert_ok(find("//", "mark", 75));
    assert_string_equal(ptx.bytes, "//");
}

TEST(what_was_assembled_unfused_stays_so) {
    assert_ok(find(read_sample("unfused"), "mark", 90));
    assert_holds(ptx.bytes, "mul.rn.f32");
}

TEST(a_kept_image_outlives_the_programs_memory) {
    static char buffer[4096];
    read_sample("unfused");
    assert_true(sample.length <= sizeof buffer);
    kept_image kept;
    assert_ok(image_keep(memcpy(buffer, sample.bytes, sample.length), &kept));
    memset(buffer, 0, sizeof buffer);
    assert_ok(image_ptx(&kept, "mark", 90, &ptx));
    assert_holds(ptx.bytes, ".entry mark");
    image_finish(&kept);
}

TEST(a_programs_own_fat_binary_is_not_copied) {
    static const uint32_t empty[] = {0xba55ed50, 0x00100001, 0, 0};
    kept_image kept;
    assert_ok(image_keep(&(wrapper){WRAPPER_MAGIC, 1, .code = empty}, &kept));
    assert_ptr_equal(kept.lasting, empty);
    assert_null(kept.copy.bytes);
    image_finish(&kept);
}

TEST(separate_compilation_has_its_ptx_in_the_parts) {
    static const uint32_t linked[] = {0xba55ed50, 0x00100001, 0, 0};
    const char *own = read_sample("unfused");
    char *other = memcpy(test_malloc(sample.length), own, sample.length);
    const wrapper image = {WRAPPER_MAGIC, 2, linked, (const void *[]){other, own, NULL}};
    require_refusal(&image, 90, "several files define it");
    *((char *)memmem(other, sample.length, ".entry mark", 11) + 7) = 'd';
    assert_ok(find(&image, "mark", 90));
    assert_holds(ptx.bytes, ".entry mark");
    test_free(other);
}

TEST(an_entry_that_cannot_be_read_might_be_the_one_that_runs) {
    const char *own = read_sample("unfused");
    static const uint32_t damaged[] = {0xba55ed50, 0x00100001, 4, 0, 0};
    const wrapper image = {WRAPPER_MAGIC, 2, own, (const void *[]){damaged, NULL}};
    require_refusal(&image, 90, "a form that Spillway cannot read");
}

TEST(sizes_are_checked_against_the_image) {
    static const size_t fields[] = {4, 8, 16, 56}; /* the four sizes in an entry's header */
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        read_sample("lz4")[FIRST_ENTRY + fields[i] + 2] = 1;
        assert_int_equal(find(sample.bytes, "mark", 80), SPW_ERROR_SOURCE);
    }
}

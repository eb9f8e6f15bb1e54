/* The examiner is the doctor's child process. It does one task that involves drivers, so that a
 * driver that crashes or hangs takes only the examiner with it. It also compiles for a team in the
 * background, as runtime/team/warm_up.h describes. */
#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/child.h"
#include "base/libraries.h"
#include "base/machine.h"
#include "base/sizes.h"
#include "base/system.h"
#include "device/choose.h"
#include "device/survey.h"
#include "inspect/examiner/protocol.h"
#include "inspect/memory_test.h"
#include "runtime/team/warm_up.h"
#include "source/to_ptx.h"

#define TRIAL_BYTES (64 * KIB)
#define INSTALL_A_LOADER "install an OpenCL loader, such as Debian's ocl-icd-libopencl1"

static void send_line(char letter, const char *const *fields) {
    text line = {0};
    text_append(&line, &letter, 1);
    for (; *fields; fields++) {
        text_append(&line, "\t", 1);
        for (const char *c = *fields; *c; c++)
            text_append(&line, (unsigned char)*c < ' ' ? " " : c, 1);
    }
    text_append(&line, "\n", 1);
    if (line.failed || write(ANSWER_DESCRIPTOR, line.bytes, line.length) != (ssize_t)line.length)
        _exit(EXIT_FAILURE);
    text_free(&line);
}

/* Sends the current message. The specific fix is optional, needs a `driver`, and takes the place of
 * the general fix. */
static void send_message(char letter, const char *specific_fix, const char *fix,
                         const char *driver) {
    send_line(letter, (const char *const[]){current_message(), specific_fix ? specific_fix : fix,
                                            driver, specific_fix ? "specific" : NULL, NULL});
}

#define send_suspicion(letter, specific_fix, fix, driver, ...)                                     \
    (set_message(__VA_ARGS__), send_message(letter, specific_fix, fix, driver))
#define send_finding(letter, fix, driver, ...)                                                     \
    send_suspicion(letter, NULL, fix, driver, __VA_ARGS__)
/* The fix is NULL if the finding is no problem. */
#define report(fix, ...) send_finding(LINE_FINDING, fix, NULL, __VA_ARGS__)
#define report_failure(fix, ...) send_finding(LINE_FAILURE, fix, NULL, __VA_ARGS__)

/* The dynamic linker reports a library for another processor as missing, so only the library's
 * header tells the two cases apart. */
static bool is_foreign(const char *path) {
    ElfW(Ehdr) own, other;
    return file_read_start("/proc/self/exe", &own, sizeof own) == sizeof own &&
           file_read_start(path, &other, sizeof other) == sizeof other &&
           memcmp(other.e_ident, ELFMAG, SELFMAG) == 0 &&
           (other.e_ident[EI_CLASS] != own.e_ident[EI_CLASS] || other.e_machine != own.e_machine);
}

/* Loads a library for good. If the library does not load, this reports why. */
static bool loads(const char *library) {
    if (dlopen(library, RTLD_LAZY | RTLD_LOCAL))
        return true;
    set_message("%s", dlerror());
    const char *cause = current_message();
    bool blames_it = starts_with(cause, library) && cause[strlen(library)] == ':';
    bool lacks_file = strstr(cause, strerror(ENOENT)),
         has_wrong_class = strstr(cause, "wrong ELF class");
    if ((strchr(library, '/') && is_foreign(library)) || (blames_it && has_wrong_class))
        report("install the package that is built for this machine, and remove the other",
               "%s is built for another architecture", library);
    else if (blames_it && lacks_file)
        send_finding(LINE_MISSING,
                     "install its package again, give its full path, or remove the entry", NULL,
                     "%s is missing", library);
    else if (lacks_file || has_wrong_class || strstr(cause, "undefined symbol") ||
             strstr(cause, "not found"))
        report("install what it needs, or add its folder to LD_LIBRARY_PATH; `ldd` lists it all",
               "%s lacks a dependency: %s", library, cause);
    else
        report("install its package again", "%s cannot be loaded: %s", library, cause);
    return false;
}

/* The fix if a variable may have left a driver empty, or NULL. `driver` is a library or a platform.
 */
static const char *fix_for_hidden_devices(const char *driver) {
    static const struct {
        const char *driver, *variable, *fix;
    } filters[] = {
#define FILTER(driver, variable)                                                                   \
    {driver, variable, "correct or unset " variable ", which may hide every device"}
        FILTER("Portable Computing Language", "POCL_DEVICES"),
        FILTER("nvidia", "CUDA_VISIBLE_DEVICES"),
        FILTER("amd", "ROCR_VISIBLE_DEVICES"),
        FILTER("amd", "GPU_DEVICE_ORDINAL"),
#undef FILTER
    };
    for (size_t i = 0; i < COUNT_OF(filters); i++)
        if (strcasestr(basename(driver), filters[i].driver) && secure_getenv(filters[i].variable))
            return filters[i].fix;
    return NULL;
}

static void examine_driver(const char *library) {
    unsigned platforms = 0;
    const char *unhide = fix_for_hidden_devices(library);
    if (!loads(library))
        return;
    if (opencl_survey_driver(library, &platforms))
        report("name the vendor's driver library there, or remove the entry",
               "%s is no OpenCL driver: %s", library, current_message());
    else if (platforms == 0)
        send_suspicion(LINE_EMPTY, unhide, "load the kernel module of its hardware", library,
                       "%s loads, but offers no platform", library);
    else
        report(NULL, "%s loads", library);
}

static void examine_layer(const char *library) {
    if (loads(library))
        report(NULL, "%s loads", library);
}

static void list_devices(const backend *lister) {
    device_list list = {0};
    if (lister->list(&list))
        report_failure("free some memory", "cannot list the devices: %s", current_message());
    for (const device_facts *each = list.items; each < list.items + list.count; each++) {
        char vendor[16];
        (void)snprintf(vendor, sizeof vendor, "%" PRIu32, each->vendor);
        send_line(LINE_DEVICE,
                  (const char *const[]){each->info.id, each->info.name, each->info.platform,
                                        each->info.type == SPW_DEVICE_GPU ? vendor : NULL, NULL});
    }
    device_list_free(&list);
}

static void report_platform(const char *name, unsigned devices) {
    const char *unhide = fix_for_hidden_devices(name);
    if (devices)
        report(NULL, "the platform %s has %u device%s", name, devices, devices > 1 ? "s" : "");
    else if (same_string(name, "rusticl"))
        send_finding(
            LINE_EMPTY,
            "set RUSTICL_ENABLE to your GPU's Mesa driver (radeonsi, iris, nouveau, ...), or "
            "to llvmpipe for the CPU",
            NULL, "the platform rusticl has no devices, since none is enabled");
    else if (same_string(name, "Portable Computing Language"))
        send_suspicion(LINE_EMPTY, unhide,
                       "run `POCL_DEBUG=err spillway devices`, which makes PoCL say why", name,
                       "the platform %s has no devices", name);
    else
        send_suspicion(LINE_EMPTY, unhide,
                       "check that it supports your hardware and that the kernel module is loaded",
                       name, "the platform %s has no devices", name);
}

static int send_library(struct dl_phdr_info *library, size_t size, void *unused) {
    (void)size;
    (void)unused;
    if (library->dlpi_name[0])
        send_line(LINE_LIBRARY, (const char *const[]){library->dlpi_name, NULL});
    return 0;
}

/* Puts the layer probe in front of the user's own layers, which still load. */
static bool add_layer_probe(void) {
    const char *others = system_variable("OPENCL_LAYERS");
    text layers = {0};
    bool added = path_beside_this_code("libspillway_witness.so", &layers) == SPW_OK &&
                 !strchr(layers.bytes, ':') && file_first_line(layers.bytes, (char[2]){0}, 2);
    if (others)
        text_printf(&layers, ":%s", others);
    added = added && !layers.failed && setenv("OPENCL_LAYERS", layers.bytes, 1) == 0;
    text_free(&layers);
    return added;
}

static void report_layers(bool wanted) {
    if (secure_getenv(LAYER_PROBE_VARIABLE))
        report(NULL, "the loader loads layers");
    else if (wanted)
        report("put a loader that does first in LD_LIBRARY_PATH, such as ocl-icd 2.3 or later",
               "OPENCL_LAYERS is set, but the loader ignores layers");
    else
        report(NULL, "the loader ignores layers");
}

static void examine_opencl(const char *unused) {
    (void)unused;
    bool wants_layers = system_variable("OPENCL_LAYERS"), has_probe = add_layer_probe();
    const char *path = NULL;
    char name[160];
    if (opencl_survey_loader(&path, name, sizeof name)) {
        report(system_variable("SPILLWAY_OPENCL_LIBRARY")
                   ? "correct SPILLWAY_OPENCL_LIBRARY, or unset it"
                   : INSTALL_A_LOADER,
               "there is no OpenCL loader: %s", current_message());
        return;
    }
    send_line(LINE_LOADER, (const char *const[]){path, name, NULL});
    report(NULL, "the loader is %s%s%s", path, name[0] ? ", " : "", name);
    /* A loader without platforms need not look at layers. */
    if (opencl_survey_platforms(report_platform) == 0)
        send_finding(
            LINE_NO_PLATFORM,
            "install the GPU vendor's OpenCL driver, or PoCL (pocl-opencl-icd) for the CPU", NULL,
            "the loader finds no platform");
    else if (has_probe)
        report_layers(wants_layers);
    (void)dl_iterate_phdr(send_library, NULL);
    list_devices(&opencl_backend);
}

static void examine_nvrtc(const device_facts *card, int driver) {
    const char *id = card ? card->info.id : "", *colon = card ? ": " : "";
    compiler_survey nvrtc;
    if (cuda_survey_compiler(card, driver, &nvrtc) == SPW_OK)
        report(NULL, "%s%sNVRTC is version %d.%d, from %s", id, colon, nvrtc.version / 1000,
               nvrtc.version % 1000 / 10, nvrtc.path);
    else if (nvrtc.path)
        report(nvrtc.advice, "%s%s%s", id, colon, current_message());
    else
        report(nvrtc.advice, "%s%sthere is a CUDA driver, but no NVRTC: %s", id, colon,
               current_message());
}

static void examine_cuda(const char *unused) {
    (void)unused;
    bool installed = false;
    int driver = 0;
    if (cuda_survey_driver(&installed, &driver) == SPW_OK) {
        report(NULL, "the driver supports CUDA %d.%d", driver / 1000, driver % 1000 / 10);
        /* Cards of different ages may need different releases of NVRTC. */
        device_list cards = {0};
        if (cuda_backend.list(&cards) || cards.count == 0)
            examine_nvrtc(NULL, driver);
        for (size_t i = 0; i < cards.count; i++)
            examine_nvrtc(&cards.items[i], driver);
        device_list_free(&cards);
        list_devices(&cuda_backend);
    } else if (installed) {
        report(secure_getenv("CUDA_VISIBLE_DEVICES")
                   ? "CUDA_VISIBLE_DEVICES may hide every GPU; correct it, or unset it"
                   : "see that `nvidia-smi` works; after an update of the driver, reboot",
               "the CUDA driver does not start: %s", current_message());
    } else {
        report(system_variable("SPILLWAY_CUDA_LIBRARY")
                   ? "correct SPILLWAY_CUDA_LIBRARY, or unset it"
                   : NULL,
               "there is no CUDA driver, which only .cu kernels need: %s", current_message());
    }
}

/* Kernels run without the analysis too, so its absence is advice and no problem. */
static void examine_analysis(device *device) {
    text compiler_name = {0};
    if (source_survey_ptx(device, &compiler_name))
        report(NULL, "kernels cannot be analysed, so only declared ones are streamed: %s",
               current_message());
    else
        report(NULL, "kernels are analysed with %s", compiler_name.bytes);
    text_free(&compiler_name);
}

static void report_success(void) {
    send_line(LINE_WORKS, (const char *const[]){NULL});
    report(NULL, "a small kernel builds, runs and is right");
}

static void report_failed_build(const char *platform) {
    const char *general = "mend what the compiler's message names; if it names a file of the "
                          "driver's own, install the driver again";
    /* A compiler that merely lacks a resource gives no diagnostic. */
    const char *specific = strstr(current_message(), "error: ") ? general : NULL;
    if (same_string(platform, "Portable Computing Language") &&
        system_variable("POCL_EXTRA_BUILD_FLAGS"))
        specific = "correct or unset POCL_EXTRA_BUILD_FLAGS, which PoCL adds to every build";
    send_suspicion(LINE_FAILURE, specific, general, platform, "it cannot build a small kernel: %s",
                   current_message());
}

/* The process ends next, so nothing is freed. */
static void examine_device(const char *id) {
    static uint64_t host[TRIAL_BYTES / sizeof(uint64_t)];
    const backend *owner = NULL;
    device *device = NULL;
    memory_test kernel;
    test_block trial = {.bytes = sizeof host};
    if (device_choice_check(id, &owner) || !owner ||
        device_choose(id, owner->language, (device_tracer){0}, &(notes){0}, &device))
        report_failure(
            "mend what is reported above, and end programs that hold the device's memory",
            "it cannot be opened: %s", current_message());
    else if (memory_test_init(&kernel, device))
        report_failed_build(device->facts.info.platform);
    else if (device->hooks->allocate(device, trial.bytes, false, &trial.buffer) ||
             memory_test_write(&kernel, &trial, false) ||
             device->hooks->submit(device, &(command){COMMAND_DOWNLOAD, .from = {trial.buffer, 0},
                                                      .host = host, .bytes = trial.bytes}) ||
             device->hooks->wait(device, NULL))
        report_failure("end programs that hold the device's memory; if there are none, `dmesg` may "
                       "tell of a fault of the device",
                       "it cannot run a small kernel: %s", current_message());
    else if (memory_test_check_host(host, trial.bytes, 0))
        report("do not trust this device: test its memory with `spillway probe`, and if that is "
               "sound, try another release of its driver",
               "a small kernel gives wrong results");
    else
        report_success();
    if (device)
        examine_analysis(device);
}

static void warm_up(const char *unused) {
    (void)unused;
    _exit(warm_up_serve() ? EXIT_FAILURE : EXIT_SUCCESS);
}

/* Waits for the examiner's death or a request to stop, and then ends the examiner's group. */
_Noreturn static void guard_group(pid_t examiner, const sigset_t *stops) {
    int number = SIGTERM;
    if (prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 && getppid() == examiner)
        (void)sigwait(stops, &number);
    /* The first signal tells the doctor why the examiner died. */
    (void)kill(-examiner, number);
    (void)kill(-examiner, SIGKILL);
    _exit(EXIT_SUCCESS);
}

/* A driver's linker must not outlive the examiner, so both get a process group of their own. Ctrl-C
 * does not reach that group, so a guard stays in the doctor's group. Returns the guard, or -1 if
 * none can start, and then the examiner stays in the doctor's group too. */
static pid_t enter_own_group(void) {
    static const int requests[] = {SIGINT, SIGQUIT, SIGHUP};
    sigset_t stops, before;
    (void)sigemptyset(&stops);
    (void)sigaddset(&stops, SIGTERM);
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        struct sigaction present;
        if (sigaction(requests[i], NULL, &present) == 0 && present.sa_handler != SIG_IGN)
            (void)sigaddset(&stops, requests[i]);
    }
    if (sigprocmask(SIG_BLOCK, &stops, &before) != 0)
        return -1;
    const pid_t examiner = getpid(), guard = fork();
    if (guard == 0)
        guard_group(examiner, &stops);
    if (guard > 0)
        (void)setpgid(0, 0);
    (void)sigprocmask(SIG_SETMASK, &before, NULL);
    return guard;
}

int main(int count, char **words) {
    static const struct {
        const char *name;
        void (*examine)(const char *subject);
    } tasks[] = {{"driver", examine_driver}, {"layer", examine_layer},   {"opencl", examine_opencl},
                 {"cuda", examine_cuda},     {"device", examine_device}, {"warm-up", warm_up}};
    for (size_t i = 0; count >= 3 && i < COUNT_OF(tasks); i++) {
        if (!same_string(words[1], tasks[i].name))
            continue;
        /* The examiner dies with the doctor, and leaves no core file. */
        (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
        (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        /* What a driver prints must reach the doctor even if the driver then crashes. */
        (void)setvbuf(stdout, NULL, _IONBF, 0);
        for (char **setting = words + 3; *setting; setting++)
            if (putenv(*setting) != 0)
                return EXIT_FAILURE;
        const pid_t guard = tasks[i].examine == warm_up ? -1 : enter_own_group();
        tasks[i].examine(words[2]);
        send_line(LINE_END, (const char *const[]){NULL});
        /* The first process of a container may never reap an orphan. */
        if (guard > 0 && kill(guard, SIGKILL) == 0)
            (void)waitpid(guard, NULL, 0);
        /* The exit handlers are the drivers', and have no bearing on the answers. */
        _exit(EXIT_SUCCESS);
    }
    (void)fputs("This program serves `spillway doctor`; run that instead.\n", stderr);
    return EXIT_FAILURE;
}

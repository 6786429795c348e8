// Rust cannot catch a C++ exception, so calls that may throw one go through here.

#include <exception>

extern "C" void duckstring_try(void (*work)(void *), void *work_data,
                               void (*fail)(void *, const char *), void *fail_data) {
    try {
        work(work_data);
    } catch (const std::exception &exception) {
        fail(fail_data, exception.what());
    }
}

// Prints the sum of the first thousand squares.
#include <spillway.h>

#include <iostream>
#include <memory>

int main() {
    spw_context *context = nullptr;
    spw_status status = spw_context_create(nullptr, &context);
    std::unique_ptr<spw_context, void (*)(spw_context *)> owner(context, spw_context_destroy);

    spw_formula squares{};
    squares.size = sizeof squares;
    squares.expression = "i * i";
    squares.count = 1000;
    spw_array *sum = nullptr;
    void *data = nullptr;
    if (status != SPW_OK || spw_reduce(context, SPW_REDUCTION_SUM, &squares, &sum) != SPW_OK ||
        spw_array_acquire(sum, SPW_ACCESS_READ, &data) != SPW_OK) {
        std::cerr << spw_error_message() << '\n';
        return 1;
    }
    std::cout << *static_cast<int64_t *>(data) << '\n';
}

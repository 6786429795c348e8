// Only C++ knows the layout of its library's std::map.

#include <cstddef>
#include <map>
#include <string>

// `size` is the address of the map's element count, which every library keeps last.
extern "C" void duckstring_map_values(const std::size_t *size, void (*visit)(void *, const void *),
                                      void *data) {
    using Map = std::map<std::string, const void *>;
    for (const auto &item : *(reinterpret_cast<const Map *>(size + 1) - 1)) {
        visit(data, item.second);
    }
}

// Stands in for one of the toolkit's libraries in the loader's test.
extern "C" [[gnu::visibility("default")]] int pretend_version() { return 13; }

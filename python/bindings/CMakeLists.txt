nanobind_add_module(_core NOMINSIZE NB_STATIC cell.cpp model.cpp module.cpp tuning.cpp xla.cpp xla_frame.cpp xla_scan.cpp)
target_link_libraries(_core PRIVATE recurra_stack recurra_vendors)

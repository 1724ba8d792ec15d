if(NOT TENSORHOLD_PYTHON)
  return()
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE binding CONFIGURE_DEPENDS binding/*.cpp)

# A domain of its own keeps our exception translator and settings apart from other extensions'.
# STABLE_ABI takes effect in wheels for Python 3.12 and later.
nanobind_add_module(_core STABLE_ABI NOMINSIZE PROTECT_STACK NB_SUPPRESS_WARNINGS NB_DOMAIN tensorhold ${binding})
target_include_directories(_core PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(_core PRIVATE tensorhold::client tensorhold::owner absl::flat_hash_map)
tensorhold_see_layers(_core core tensor transport protocol rref client)

# <build>/python/tensorhold is the package: the extension, and links to the sources so that edits need no build.
set(package ${PROJECT_BINARY_DIR}/python/tensorhold)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH "$ORIGIN/lib")
file(MAKE_DIRECTORY ${package}/rpc/startup ${package}/torch)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tensorhold
     tensorhold/*.py tensorhold/*.pyi tensorhold/py.typed tensorhold/rpc/*.py tensorhold/rpc/startup/*.py
     tensorhold/torch/*.py)
foreach(source IN LISTS sources)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tensorhold/${source} ${package}/${source} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION tensorhold)
endif()

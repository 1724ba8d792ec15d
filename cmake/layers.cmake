# The tests' mutants replace these sources, which the linker can do only if each is an object file of its own.
# They stay apart without the tests too, so that the demo, the tests and the packages share ccache's objects.
set(TENSORHOLD_REPLACEABLE_SOURCES
  rref/owner/fork_table.cpp rref/value/packing.cpp services/checkpoint/cuts.cpp services/journal/syncer.cpp
  services/membership/map_keeper.cpp services/order/follower.cpp services/partition/sessions.cpp
  services/publications/drafts.cpp services/replica/catch_up.cpp services/replica/following.cpp
  services/replica/replica.cpp services/replica/roles.cpp services/replica/sleeper.cpp
  services/sets/sets.cpp services/tables/row_request.cpp services/tables/table_shard_snapshots.cpp
  storage/folder_writer.cpp storage/progress.cpp tensor/gpu/access.cpp tensor/streams/ordering.cpp
  transport/session/reliable_stream.cpp transport/session/session.cpp)

# tensorhold_layer(<name> [FOLDERS ... | EXCEPT <folder>] [USES <layers>] [LIBRARIES <private dependencies>])
#
# Makes the static library `layer_<name>` from every .cpp file under FOLDERS, or under the current folder less
# the subfolder EXCEPT. The project's root is on no include path. Each layer exports a folder that holds only
# links to its own files, so that including a header of a layer that USES does not reach fails to compile.
function(tensorhold_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "EXCEPT" "FOLDERS;USES;LIBRARIES")
  set(view ${PROJECT_BINARY_DIR}/layers/${name})
  set(folders ${CMAKE_CURRENT_SOURCE_DIR})
  if(arg_FOLDERS)
    list(TRANSFORM arg_FOLDERS PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/ OUTPUT_VARIABLE folders)
  elseif(arg_EXCEPT)
    file(GLOB folders CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/*) # and the files beside them
    list(REMOVE_ITEM folders ${CMAKE_CURRENT_SOURCE_DIR}/${arg_EXCEPT})
  endif()
  file(REMOVE_RECURSE ${view})
  set(sources)
  foreach(folder IN LISTS folders)
    file(RELATIVE_PATH link ${PROJECT_SOURCE_DIR} ${folder})
    cmake_path(GET link PARENT_PATH parent)
    file(MAKE_DIRECTORY ${view}/${parent})
    file(CREATE_LINK ${folder} ${view}/${link} SYMBOLIC)
    if(IS_DIRECTORY ${folder})
      file(GLOB_RECURSE found CONFIGURE_DEPENDS ${folder}/*.cpp)
      list(APPEND sources ${found})
    elseif(folder MATCHES "[.]cpp$")
      list(APPEND sources ${folder})
    endif()
  endforeach()
  if(NOT TENSORHOLD_WITH_CUDA)
    list(FILTER sources EXCLUDE REGEX "/tensor/cuda/[^/]+$")
  endif()

  list(TRANSFORM arg_USES PREPEND layer_)
  add_library(layer_${name} STATIC ${sources})
  target_include_directories(layer_${name} PUBLIC ${view} ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(layer_${name} PUBLIC ${arg_USES} PRIVATE ${arg_LIBRARIES})

  if(NOT TENSORHOLD_SANITIZE) # those builds have no mutants
    list(TRANSFORM TENSORHOLD_REPLACEABLE_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE replaceable)
    set_source_files_properties(${replaceable} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
endfunction()

# tensorhold_schemas(<layer> [<layers whose schemas it imports>...])
#
# Compiles every Cap'n Proto schema under the current folder into the layer. A schema is imported by its path
# from the project's root, and its header is included likewise. Both stay private to the layers named here.
function(tensorhold_schemas name)
  set(CAPNPC_SRC_PREFIX ${PROJECT_SOURCE_DIR})
  set(CAPNPC_OUTPUT_DIR ${PROJECT_BINARY_DIR}/generated/${name})
  file(MAKE_DIRECTORY ${CAPNPC_OUTPUT_DIR})
  file(GLOB_RECURSE schemas CONFIGURE_DEPENDS *.capnp)
  capnp_generate_cpp(sources headers ${schemas})
  target_sources(layer_${name} PRIVATE ${sources})
  foreach(layer IN ITEMS ${name} ${ARGN})
    target_include_directories(layer_${name} SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated/${layer})
  endforeach()
  target_link_libraries(layer_${name} PRIVATE CapnProto::capnp)
endfunction()

# tensorhold_shared_library(<name> LAYERS ... [LIBRARIES ...])
#
# Joins layers into libtensorhold_<name>.so, which users link as tensorhold::<name>. Programs,
# plugins and the Python extension all load it, so that a process has one call context.
function(tensorhold_shared_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LAYERS;LIBRARIES")
  set(target tensorhold_${name})
  add_library(${target} SHARED)
  add_library(tensorhold::${name} ALIAS ${target})
  foreach(layer IN LISTS arg_LAYERS)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:layer_${layer}>)
  endforeach()
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} LINKER_LANGUAGE CXX)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                              $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${target} PRIVATE ${arg_LIBRARIES})
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic-functions LINKER:--no-undefined)
endfunction()

# Lets `target`, which links a shared library, include the private headers of the given layers.
function(tensorhold_see_layers target)
  foreach(layer IN LISTS ARGN)
    target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/layers/${layer})
  endforeach()
  target_link_libraries(${target} PRIVATE fmt::fmt)
endfunction()

# A project in one language, C or CXX, that finds an installed visops.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES ${LANGUAGE})

find_package(visops ${VERSION} EXACT REQUIRED COMPONENTS static)
file(CREATE_LINK ${visops_DATABASE_DIR} ${PROJECT_BINARY_DIR}/databases SYMBOLIC)

set(source_C ../consumer.c)
set(source_CXX ../consumer.cpp)
add_executable(shared ${source_${LANGUAGE}})
target_link_libraries(shared PRIVATE visops::visops)
add_executable(static ${source_${LANGUAGE}})
target_link_libraries(static PRIVATE visops::visops_static)

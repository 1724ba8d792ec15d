"""The tests of torch's own that do not pass on tensorhold.rpc. docs/from-torch-rpc.md counts them."""

TORCH_VERSION = "2.13"

WORDING = "They match the words of torch's error messages, and pass if only the error's class is checked"
INTERNALS = "They call, replace or inspect private parts of torch's implementation"
BEHAVIOUR = "They expect a behaviour that [differs](#what-differs)"
SKIPPED = "Torch skips them here: one on Linux, and one without two GPUs"

_TESTS = {
    ("rpc_test", WORDING): """
        worker_id duplicate_name_2 reinit pg_init_no_rpc_init invalid_names all_gather_timeout
        shutdown_followed_by_rpc local_value_not_on_owner default_timeout_used rpc_timeouts wait_all_timeout
        function_not_on_callee rref_py_pickle_not_supported pickle_future
        async_function_wrong_return_type async_function_wrong_return_type_async
        async_function_wrong_return_type_remote return_future return_future_async return_future_remote
        wrong_types cannot_infer_backend_from_options owner_rref_backward user_rref_backward
        mismatched_type_for_options tensorpipe_options_throw_on_timedelta_timeout
        rref_get_type_timeout_blocking rref_get_type_timeout_non_blocking
        dynamic_and_static_init_rpc_together
    """,
    ("rpc_test", INTERNALS): """
        register_rpc_backend_and_set_and_start_rpc_backend duplicate_name server_process_global_profiler
        rref_type_blocking rref_type_non_blocking rref_leak rref_str disable_gil_profiling shutdown_errors
        use_rref_after_shutdown
    """,
    ("rpc_test", BEHAVIOUR): """
        rref_proxy_non_exist rref_context_debug_info custom_exception_throw_during_reconstruction
        wait_all_exit_early_script_function non_cont_tensors rref_timeout set_and_get_num_worker_threads
        op_with_invalid_args rref_proxy_timeout
    """,
    ("rpc_test", SKIPPED): """
        profiler_rpc_key_names dynamic_rpc_existing_rank_can_communicate_with_new_rank_cuda
    """,
    ("dist_autograd_test", WORDING): """
        nested_context backward_without_context backward_invalid_args
    """,
    ("dist_autograd_test", INTERNALS): """
        autograd_context graph_for_builtin_call graph_for_python_call graph_for_builtin_remote_call
        graph_for_python_remote_call graph_for_py_nested_call graph_for_py_nested_remote_call
        graph_for_py_nested_call_itself graph_for_py_nested_remote_call_itself dist_autograd_profiling
        clean_context_during_backward
    """,
    ("dist_autograd_test", BEHAVIOUR): """
        trainer_ps_torchscript_functions backward_unused_send_function backward_autograd_engine_error
    """,
}

REASON_OF = {
    f"{suite}.test_{name}": reason for (suite, reason), names in _TESTS.items() for name in names.split()
}

# These wait for something that does not happen.
HANGING = {
    "rpc_test.test_rref_context_debug_info",
    "dist_autograd_test.test_trainer_ps_torchscript_functions",
}

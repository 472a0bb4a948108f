import pytest

from acl_support import run_python

MISTAKES = {
    "touches device memory": """
        import ctypes
        ctypes.memset(client.sources[0][0], 0, 4)
        """,
    "touches device memory directly": "acl.util.ptr_to_bytes(client.sources[0][0], 4)",
    "frees a buffer while a stream": """
        spare = ok(acl.rt.malloc(8, 0))
        ok(acl.rt.memset_async(spare, 8, 0, 8, 0))
        ok(acl.rt.free(spare))
        """,
    "reads a buffer while a stream": """
        client.feed(np.ones(6, np.float32))
        ok(acl.mdl.execute_async(client.id, client.inputs, client.outputs, 0))
        client.result()
        """,
    "never written: 'x'": "ok(client.execute())",
    "acl.ACL_SUCCESS exists only in the tutorial's dialect": "acl.ACL_SUCCESS",
    "leaked at exit: 40 bytes of device memory, allocated at <string>:3": "acl.rt.malloc(40, 0)",
}


def run_client(body, model, **variables):
    lines = [line.strip() for line in body.strip().splitlines()]
    ending = ["ok(acl.rt.synchronize_device())", "client.close()", "print('done')"]
    code = "\n".join(["client = Client(sys.argv[1])", *lines, *ending])
    return run_python(code, model, **variables)


@pytest.mark.parametrize("finding", MISTAKES)
def test_a_mistake_is_reported_and_fails_the_process(finding, doubler):
    result = run_client(MISTAKES[finding], doubler, UPSLOPE_ACL_CHECK=1)
    assert (result.returncode, result.stdout) == (1, "done\n"), result.stderr
    assert finding in result.stderr
    assert "1 finding" in result.stderr


def test_nothing_is_reported_unless_asked(doubler):
    result = run_client("\n".join(MISTAKES.values()), doubler)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_right_program_is_clean(doubler):
    body = """
        client.feed(np.ones(6, np.float32))
        ok(acl.mdl.execute_async(client.id, client.inputs, client.outputs, 0))
        ok(acl.rt.synchronize_stream(0))
        assert client.result().sum() == 12
        """
    result = run_client(body, doubler, UPSLOPE_ACL_CHECK=1)
    assert (result.returncode, result.stderr) == (0, "")


def test_an_asynchronous_copy_of_ordinary_memory_is_mentioned_once(doubler):
    body = """
        x = np.ones(6, np.float32)
        ok(acl.rt.memcpy_async(*client.sources[0], acl.util.numpy_to_ptr(x), 24, TO_DEVICE, 0))
        ok(acl.mdl.execute_async(client.id, client.inputs, client.outputs, 0))
        ok(acl.rt.memcpy_async(acl.util.numpy_to_ptr(x), 24, *client.results[0], TO_HOST, 0))
        assert x.sum() == 12
        """
    result = run_client(body, doubler, UPSLOPE_ACL_CHECK=1)
    assert (result.returncode, result.stderr.count("aclrtMallocHost")) == (0, 1), result.stderr
    assert run_client(body, doubler).stderr == ""


def test_a_finished_copy_of_ordinary_memory_leaves_its_target_readable(doubler):
    body = """
        import ctypes, tempfile
        x, target = np.ones(1 << 16, np.uint8), ok(acl.rt.malloc_host(1 << 16))
        ok(acl.rt.memcpy_async(target, x.size, x.ctypes.data, x.size, 0, 0))
        file = tempfile.TemporaryFile()
        assert file.write((ctypes.c_char * x.size).from_address(target)) == x.size
        ok(acl.rt.free_host(target))
        """
    result = run_client(body, doubler, UPSLOPE_ACL_CHECK=1)
    assert result.returncode == 0, result.stderr


def test_releasing_from_a_finalizer_at_exit_is_clean(doubler):
    code = """
        class Owner(Client):
            def __del__(self):
                self.close()
                ok(acl.rt.reset_device(0))
                ok(acl.finalize())
        owner = Owner(sys.argv[1])
        """
    result = run_python(code, doubler, UPSLOPE_ACL_CHECK=1)
    assert (result.returncode, result.stderr) == (0, "")

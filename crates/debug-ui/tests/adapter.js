// Drives `softwarp debug --dap` as an editor does. .ci/steps/debugger.sh runs it.
// Usage: node adapter.js PROGRAM, where that is program.cu built with -G, and softwarp is on PATH.
const assert = require("node:assert/strict");
const fs = require("node:fs");
const path = require("node:path");
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const { test } = require("node:test");
const { DebugClient } = require("@vscode/debugadapter-testsupport");

const program = path.resolve(process.argv[2]);
const fixtures = path.resolve(__dirname, "../../cli/tests/fixtures");
const source = path.join(fixtures, "debugged.cu");
const lineOf = (comment) => 1 + fs.readFileSync(source, "utf8").split("\n").findIndex((line) => line.endsWith(`// ${comment}`));

// A test with an adapter of its own, which must end when the editor disconnects.
function session(name, body) {
  test(name, async () => {
    const adapter = spawn("softwarp", ["debug", "--dap"], { stdio: ["pipe", "pipe", "inherit"] });
    const client = new DebugClient("", "", "softwarp");
    client.defaultTimeout = 60_000;
    client.connect(adapter.stdout, adapter.stdin);
    client.output = "";
    client.on("output", (event) => (client.output += event.body.output));
    try {
      await body(client, adapter);
      const [[status]] = await Promise.all([once(adapter, "exit"), client.disconnectRequest()]);
      assert.equal(status, 0);
    } finally {
      adapter.kill();
    }
  });
}

// Waits for the stop that a request leads to, and gives its thread and frames.
async function stop(client, request, reason, comment) {
  const [{ body }] = await Promise.all([client.waitForEvent("stopped"), request]);
  assert.equal(body.reason, reason);
  const frames = (await client.stackTraceRequest({ threadId: body.threadId })).body.stackFrames;
  if (comment) assert.deepEqual([frames[0].source.path, frames[0].line], [source, lineOf(comment)]);
  const value = async (expression) => (await client.evaluateRequest({ expression, frameId: frames[0].id })).body.result;
  return { threadId: body.threadId, frames, value };
}

async function launch(client, configuration, breakpoints = []) {
  await Promise.all([client.waitForEvent("initialized"), client.initializeRequest()]);
  await client.launchRequest(configuration);
  return (await client.setBreakpointsRequest({ source: { path: source }, breakpoints })).body.breakpoints;
}

async function variables(client, variablesReference) {
  const { body } = await client.variablesRequest({ variablesReference });
  return Object.fromEntries(body.variables.map((variable) => [variable.name, variable]));
}

session("a program gets its arguments, folder and variables, and stops at a line", async (client) => {
  const configuration = { program, args: ["reversal"], cwd: fixtures, env: { GREETING: "hello" } };
  await client.hitBreakpoint(configuration, { path: source, line: lineOf("drain") });
  await client.setBreakpointsRequest({ source: { path: source }, breakpoints: [] });
  const [exited] = await Promise.all([client.waitForEvent("exited"), client.continueRequest({ threadId: 1 })]);
  assert.equal(exited.body.exitCode, 0);
  assert.ok(client.output.includes(`hello from ${fixtures}: 63`), client.output);
});

session("steps go forwards and backwards, and a watchpoint finds the writer", async (client) => {
  const [set] = await launch(client, { program, args: ["reversal"] }, [
    { line: lineOf("fill"), condition: "blockIdx.x == 2 && t == 5" },
  ]);
  let at = await stop(client, client.configurationDoneRequest(), "breakpoint", "fill");
  const { threads } = (await client.threadsRequest()).body;
  assert.equal(threads.length, 64);
  assert.equal(threads.find(({ id }) => id === at.threadId).name, "block (2,0,0), thread (5,0,0)");
  assert.ok(set.verified);

  await stop(client, client.nextRequest(at), "step", "barrier");
  at = await stop(client, client.nextRequest(at), "step", "drain");
  const { scopes } = (await client.scopesRequest({ frameId: at.frames[0].id })).body;
  const locals = await variables(client, scopes[0].variablesReference);
  assert.equal(locals.t.value, "5");
  assert.equal((await variables(client, locals.slots.variablesReference))["[58]"].value, "186");

  const { dataId } = (await client.dataBreakpointInfoRequest({ variablesReference: locals.slots.variablesReference, name: "[58]" })).body;
  await client.setDataBreakpointsRequest({ breakpoints: [{ dataId }] });
  const writer = await stop(client, client.reverseContinueRequest(at), "data breakpoint", "fill");
  assert.deepEqual([await writer.value("t"), await writer.value("slots[58]")], ["58", "122"]);
  // From within a line, a step back goes to its start, as in gdb.
  await stop(client, client.stepBackRequest(writer), "step", "fill");
  const earlier = await stop(client, client.stepBackRequest(writer), "step");
  assert.equal(earlier.frames[0].line, lineOf("fill") - 1);
  assert.match(await earlier.value("-exec lanes threadIdx.x / 48"), /lanes 0-15: 0\nlanes 16-31: 1/);
});

session("a PTX file is launched, and calls are entered and left", async (client) => {
  const args = ["branches", "--block", "32", "i32:zeros:32"];
  const [moved, unbound] = await launch(client, { program: "debugged.ptx", args, cwd: fixtures }, [
    { line: lineOf("no code"), condition: "false" },
    { line: 5 },
    { line: lineOf("call"), condition: "i == 2" },
  ]);
  assert.deepEqual([moved.verified, moved.line, unbound.verified], [true, lineOf("branch"), false]);
  let at = await stop(client, client.configurationDoneRequest(), "breakpoint", "call");
  at = await stop(client, client.stepInRequest(at), "step");
  assert.deepEqual(at.frames.map(({ name }) => name), ["factorial", "branches"]);
  await stop(client, client.stepOutRequest(at), "step", "call");
  assert.match(client.output, /Value returned: 6/);
});

session("a finding stops, as an exception", async (client) => {
  await launch(client, { program, args: ["racing"], flags: ["--check"] });
  const at = await stop(client, client.configurationDoneRequest(), "exception", "race");
  assert.equal(await at.value("t"), "40");
  assert.match((await client.exceptionInfoRequest(at)).body.description, /error\[race\]/);
});

session("a pause shows what the warps of a hung launch wait for", async (client) => {
  await launch(client, { program, args: ["hanging"] });
  await Promise.all([client.assertOutput("stdout", "launched"), client.configurationDoneRequest()]);
  // A launch is asynchronous, so the first pause can come before the kernel has reached its loop.
  const early = await stop(client, client.pauseRequest({ threadId: 1 }), "pause");
  await client.continueRequest(early);
  await new Promise((resolve) => setTimeout(resolve, 500));
  await stop(client, client.pauseRequest({ threadId: 1 }), "pause", "spin");
  assert.match(client.output, /warp 0 .* waits at barrier 0/);
});

session("malformed messages are errors, and the adapter goes on", async (client, adapter) => {
  adapter.stdin.write("Content-Length: 2\r\n\r\n{]nonsense\r\n\r\nContent-Length: 2\r\n\r\n[]");
  await assert.rejects(client.customRequest("levitate"), /not supported/);
  await assert.rejects(client.launchRequest({ program: 7 }), /malformed/);
  await assert.rejects(client.launchRequest({ program: "./absent" }), /no file/);
  await assert.rejects(client.variablesRequest({ variablesReference: 99 }), /no variable 99/);
  assert.match(client.output, /not JSON[^]*Content-Length[^]*no request/);
  await launch(client, { program, args: ["reversal"], stopOnEntry: true });
  const at = await stop(client, client.configurationDoneRequest(), "entry");
  await assert.rejects(at.value("1 +"), /expected a value/);
  assert.equal(await at.value("gridDim.x"), "4");
});

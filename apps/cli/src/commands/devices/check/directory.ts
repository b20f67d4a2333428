import { rmSync } from 'node:fs';
import { resolve } from 'node:path';
import { realEnv } from '@caulk/env/real';
import { socketIncarnation } from '@caulk/grpc';
import {
  checkDevicePlugin,
  DevicePluginConnection,
  kubeletSocketIn,
  refuseLiveDirectory,
  resolveEndpoint,
} from '@caulk/plugin-client';
import { messageOf, NO_DEADLINE, type Scope, TimeoutError } from '@caulk/scope';
import {
  checkConnection,
  checkDevices,
  checkIdentity,
  type CheckOptions,
  describeList,
  readList,
  timeoutsOf,
} from './device-plugin.js';
import { type Call, Host } from './host.js';
import { runPlugin } from './plugin-process.js';
import { Report, untilFailure } from './report.js';

/** A plugin with several resources may register them one after another. */
const NEXT_RESOURCE_MS = 1_000;

/** A resource that has passed its first life. */
interface Checked {
  name: string;
  endpoint: string;
  report: Report;
}

interface Check {
  directory: string;
  options: CheckOptions;
  /** Starts the plugin, if that is the check's to do. Resolves, with how, when it ends. */
  start: () => Promise<string>;
}

/** Stands in for a host on `kubelet.sock`, through one start and one restart. */
export async function checkDirectory(
  scope: Scope,
  report: Report,
  given: string,
  command: string[],
  options: CheckOptions,
): Promise<void> {
  const directory = resolve(given);
  await refuseLiveDirectory(scope, realEnv, directory, 'check the plugin in another directory');
  const start = (): Promise<string> =>
    command.length > 0 ? runPlugin(scope, command) : new Promise(() => undefined);
  const check = { directory, options, start };
  await using first = scope.child('first-host');
  const host = await Host.serve(first, directory);
  const ended = start();
  const mend = `have it dial ${kubeletSocketIn(directory)}, or give a longer --timeout`;
  const failure = await arrival(first, host.callFor(first), ended, mend, options).then(
    () => undefined,
    messageOf,
  );
  if (failure !== undefined) {
    report.add('register', 'fail', failure);
    return;
  }

  // Each has a report of its own, as they are checked at once and shown one by one.
  const reports = new Map<string, Report>();
  const lives: Promise<Checked | undefined>[] = [];
  const begin = (): void => {
    for (const call of host.calls.slice(lives.length)) {
      const own = new Report(scope, () => undefined);
      reports.set(call.request.resourceName, own);
      lives.push(untilFailure(() => checkFirstLife(first, own, call, check)));
    }
  };
  begin();
  first.task('register-calls', '', async (task) => {
    for (;;) {
      await host.called.wait(task, NO_DEADLINE);
      begin();
    }
  });
  for (let count = 0; count < lives.length;) {
    count = lives.length;
    await Promise.all([...lives, first.sleep(NEXT_RESOURCE_MS)]);
  }
  const passed = (await Promise.all(lives)).filter((each) => each !== undefined);
  await first.close();
  if (passed.length > 0) await checkRestart(scope, passed, ended, check);
  for (const [resource, { points }] of reports) {
    const label = reports.size > 1 ? resource : undefined;
    for (const { name, outcome, detail } of points) report.add(name, outcome, detail, label);
  }
}

function arrival(
  scope: Scope,
  call: Promise<Call>,
  ended: Promise<string>,
  mend: string,
  { timeoutMs }: CheckOptions,
): Promise<Call> {
  const failed = ended.then((how) =>
    Promise.reject(new Error(`the plugin ${how} before it called Register: ${mend}`)),
  );
  return scope.wait(Promise.race([call, failed]), timeoutMs).catch((cause: unknown) => {
    if (!(cause instanceof TimeoutError)) throw cause;
    throw new Error(`no Register call came in ${timeoutMs} ms: ${mend}`, { cause });
  });
}

async function checkFirstLife(
  scope: Scope,
  report: Report,
  { request, answer }: Call,
  { directory, options }: Check,
): Promise<Checked> {
  report.add('register', 'pass', `it offers ${request.endpoint}`);
  const admit = async (): Promise<[string, DevicePluginConnection]> => {
    await checkIdentity(report, request.resourceName, [request.version]);
    const path = await report.must(
      'endpoint',
      () => resolveEndpoint(directory, request.endpoint),
      String,
    );
    return [path, await checkConnection(scope, report, path, options)];
  };
  const [endpoint, plugin] = await answer(admit());
  await checkDevices(scope, report, plugin, options);
  return { name: request.resourceName, endpoint, report };
}

/** As at a host's restart, except that sockets which are not this plugin's are left alone. */
async function checkRestart(
  scope: Scope,
  resources: Checked[],
  ended: Promise<string>,
  { directory, options, start }: Check,
): Promise<void> {
  for (const { endpoint } of resources) if (socketIncarnation(endpoint)) rmSync(endpoint);
  const host = await Host.serve(scope, directory, new Set(resources.map(({ name }) => name)));
  let note = '';
  // Some plugins exit here, and count on their container being restarted.
  const endedTwice = ended.then((how) => {
    note = ` (it ${how}, and was started again)`;
    return scope.aborted ? how : start();
  });
  const mend =
    'when kubelet.sock is made anew or its own socket vanishes, listen and register again';
  const reconnect = async (name: string): Promise<string> => {
    const { request, answer } = await arrival(
      scope,
      host.callFor(scope, name),
      endedTwice,
      mend,
      options,
    );
    const reopen = async (): Promise<DevicePluginConnection> => {
      checkDevicePlugin(request.resourceName, [request.version]);
      const path = resolveEndpoint(directory, request.endpoint);
      return DevicePluginConnection.open(scope, realEnv, path, timeoutsOf(options));
    };
    const list = await readList(scope, await answer(reopen()), options);
    return `it registered with the new kubelet.sock, ${describeList(list)}${note}`;
  };
  await Promise.all(
    resources.map(({ name, report }) =>
      untilFailure(() => report.must('reconnect', () => reconnect(name), String)),
    ),
  );
}

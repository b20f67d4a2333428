import { rmSync } from 'node:fs';
import { resolve } from 'node:path';
import { socketIncarnation } from '@caulk/grpc';
import {
  checkDevicePlugin,
  DevicePluginConnection,
  kubeletSocketIn,
  refuseLiveDirectory,
  resolveEndpoint,
  serveKubeletSocket,
} from '@caulk/plugin-client';
import { type Scope, TimeoutError } from '@caulk/scope';
import {
  checkConnection,
  checkDevices,
  checkIdentity,
  type CheckOptions,
  describeList,
  readList,
  timeoutsOf,
} from './device-plugin.js';
import { runPlugin } from './plugin-process.js';
import { type Report, untilFailure } from './report.js';

type RegisterRequest = Parameters<Parameters<typeof serveKubeletSocket>[2]>[0];

/** A Register call that waits for its answer. */
interface Call {
  request: RegisterRequest;
  /** Answers with the outcome of `work`, and returns it. */
  answer: <T>(work: Promise<T>) => Promise<T>;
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
  const { timeoutMs } = options;
  const others = new Set<string>();
  await refuseLiveDirectory(scope, directory, 'check the plugin in another directory');
  const start = (): Promise<string> =>
    command.length > 0 ? runPlugin(scope, command) : new Promise(() => undefined);
  const arrival = (call: Promise<Call>, ended: Promise<string>, mend: string): Promise<Call> => {
    const failed = ended.then((how) =>
      Promise.reject(new Error(`the plugin ${how} before it called Register: ${mend}`)),
    );
    return scope.wait(Promise.race([call, failed]), timeoutMs).catch((cause: unknown) => {
      if (!(cause instanceof TimeoutError)) throw cause;
      throw new Error(`no Register call came in ${timeoutMs} ms: ${mend}`, { cause });
    });
  };

  await untilFailure(async () => {
    await using first = scope.child('first-host');
    const { next } = await host(first, directory, undefined, others);
    const ended = start();
    const { request, answer } = await report.must(
      'register',
      () =>
        arrival(
          next,
          ended,
          `have it dial ${kubeletSocketIn(directory)}, or give a longer --timeout`,
        ),
      (call) => `it offers ${call.request.endpoint}`,
    );
    const admit = async (): Promise<[string, DevicePluginConnection]> => {
      await checkIdentity(report, request.resourceName, [request.version]);
      const path = await report.must(
        'endpoint',
        () => resolveEndpoint(directory, request.endpoint),
        String,
      );
      return [path, await checkConnection(first, report, path, options)];
    };
    const [endpoint, plugin] = await answer(admit());
    await checkDevices(first, report, plugin, options);

    // As at a host's restart, except that sockets which are not this plugin's are left alone.
    await first.close();
    if (socketIncarnation(endpoint)) rmSync(endpoint);
    const { next: again } = await host(scope, directory, request.resourceName, others);
    const reconnect = async (): Promise<string> => {
      let note = '';
      // Some plugins exit here, and count on their container being restarted.
      const endedTwice = ended.then((how) => {
        note = ` (it ${how}, and was started again)`;
        return scope.aborted ? how : start();
      });
      const mend =
        'when kubelet.sock is made anew or its own socket vanishes, listen and register again';
      const call = await arrival(again, endedTwice, mend);
      const reopen = async (): Promise<DevicePluginConnection> => {
        checkDevicePlugin(call.request.resourceName, [call.request.version]);
        const path = resolveEndpoint(directory, call.request.endpoint);
        return DevicePluginConnection.open(scope, path, timeoutsOf(options));
      };
      const list = await readList(scope, await call.answer(reopen()), options);
      return `it registered with the new kubelet.sock, ${describeList(list)}${note}`;
    };
    await report.must('reconnect', reconnect, String);
  });
  for (const name of others)
    report.add('others', 'skip', `${name} also registered, and was not checked`);
}

/** `next` is the first Register call, or the first for `resource`. The rest are just accepted. */
async function host(
  scope: Scope,
  directory: string,
  resource: string | undefined,
  others: Set<string>,
): Promise<{ next: Promise<Call> }> {
  let deliver: ((call: Call) => void) | undefined;
  let followed = resource;
  const next = new Promise<Call>((resolveNext) => (deliver = resolveNext));
  await serveKubeletSocket(scope, directory, async (request, call) => {
    followed ??= request.resourceName;
    if (request.resourceName !== followed) others.add(request.resourceName);
    if (request.resourceName !== followed || !deliver) return;
    const handOver = deliver;
    deliver = undefined;
    let sent = (): void => undefined;
    const answered = new Promise<void>((resolveAnswered) => (sent = resolveAnswered));
    call.onAbort(sent);
    const verdict = new Promise((settle) => {
      const answer: Call['answer'] = (work) => {
        settle(work);
        // The plugin hears the verdict before the check goes on, or ends.
        return work.finally(() => answered);
      };
      handOver({ request, answer });
    });
    await call.wait(verdict, Infinity);
  });
  return { next };
}

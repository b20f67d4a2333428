import {
  kubeletSocketIn,
  removeSockets,
  serveKubeletSocket,
  watchEntry,
} from '@caulk/plugin-client';
import { messageOf, retry, Wakeup } from '@caulk/scope';
import { makeOnceThereIsRoom, type Service } from '@caulk/service';

const RECHECK_MS = 60_000;
const RETRY = { firstDelayMs: 500, maxDelayMs: 10_000 };
/** Lets an `rm -r` of the directory finish first. */
const SETTLE_MS = 100;

type Register = Parameters<typeof serveKubeletSocket>[3];

/** Clears the directory of sockets and serves `kubelet.sock`, anew whenever it is removed. */
export async function keepKubeletSocket(
  service: Service,
  directory: string,
  register: Register,
): Promise<void> {
  removeSockets(service.env, directory);
  await makeOnceThereIsRoom(service, kubeletSocketIn(directory), () =>
    serveAndWatch(service, directory, register),
  );
}

async function serveAndWatch(
  service: Service,
  directory: string,
  register: Register,
): Promise<void> {
  const { env } = service;
  const path = kubeletSocketIn(directory);
  let server = await serveKubeletSocket(service.scope, env, directory, register);
  service.scope.task('keep-kubelet-socket', '', async (scope) => {
    const onFailure = (error: unknown): void =>
      service.log.warn(`cannot serve ${path}: ${messageOf(error)}`);
    for (;;) {
      const changed = new Wakeup();
      watchEntry(server.scope, env, path, changed.notify);
      while (env.sockets.incarnation(path)) await changed.wait(scope, RECHECK_MS);
      service.log.warn(`${path} was removed, and is served anew`);
      await server.close();
      await scope.sleep(SETTLE_MS);
      server = await retry(scope, { ...RETRY, onFailure }, () => {
        return serveKubeletSocket(service.scope, env, directory, register);
      });
    }
  });
}

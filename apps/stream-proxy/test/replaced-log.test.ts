import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { GrpcError, implement, serve, status } from '@caulk/grpc';
import { ContainerState, ContainerStatusResponse, RuntimeServiceService } from '@caulk/proto/cri';
import { testScope } from '@caulk/scope/testing';
import { describeWith, tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { POD, startProxy } from './proxy.js';

const PREVIOUS = '/containerLogs/default/web/main?previous=true';

function withPrevious(id) {
  const lastState = { terminated: { containerID: `containerd://${id}` } };
  const pod = { ...POD, status: { containerStatuses: [{ name: 'main', state: {}, lastState }] } };
  return [{ run: 1, pod, origin: 'test' }];
}

describeWith(['nats-server'], 'a log whose container has just been cleaned up', () => {
  test.for([
    ['removed', 404],
    ['without-file', 500],
  ])('gives way to the next one (%s)', async ([id, refusal]) => {
    await using scope = testScope();
    const directory = tempDir(scope);
    writeFileSync(join(directory, 'next'), '2026-01-01T00:00:00Z stdout F last words\n');
    const containerStatus = ({ containerId }) => {
      if (containerId === 'removed') throw new GrpcError(status.NOT_FOUND, 'no such container');
      const logPath = join(directory, containerId);
      const state = ContainerState.CONTAINER_EXITED;
      return ContainerStatusResponse.fromPartial({ status: { state, logPath } });
    };
    const socket = join(directory, 'cri.sock');
    await serve(scope, socket, [implement(RuntimeServiceService, { containerStatus })]);
    const settings = { containerRuntimeEndpoint: `unix://${socket}` };
    const { get, state, shared } = await startProxy(scope, settings, { hintDelayMs: () => 60_000 });
    const tell = (pods) => ((state.pods = pods), shared.changed());

    tell(withPrevious(id));
    expect(await get(PREVIOUS)).toMatchObject({ status: refusal });
    tell(withPrevious('next'));
    expect(await get(PREVIOUS)).toMatchObject({ status: 200, body: 'last words\n' });
  });
});

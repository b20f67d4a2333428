import { join } from 'node:path';
import { connect, GrpcError, hasStatus, implement, serve, status } from '@caulk/grpc';
import { EventsClient, EventsService } from '@caulk/proto/containerd-events';
import {
  ImageServiceClient,
  ImageServiceService,
  RuntimeServiceClient,
  RuntimeServiceService,
} from '@caulk/proto/cri';
import { tempDir } from '@caulk/tools/lab';

/** `before` keeps the call from containerd. `after` lets it take effect, and acts on the answer. */
export type Moment = 'before' | 'after';

/** Stands in front of a real containerd, and fails or holds chosen calls. */
export async function startCriProxy(scope, containerd, { exits = true } = {}) {
  const faults = new Set<{ method: string; moment: Moment; act: (request, response) => unknown }>();
  const actOn = async (method, moment, request, response?) => {
    for (const fault of faults) {
      if (fault.method === method && fault.moment === moment) await fault.act(request, response);
    }
  };
  const relay = (definition, clientClass) => {
    const upstream = connect(scope, clientClass, containerd.endpoint, { timeoutMs: 300_000 });
    const forward = (method) => async (request, call) => {
      await actOn(method, 'before', request);
      let response;
      try {
        response = await upstream.call(method, request, { signal: call.scope.signal });
      } catch (error) {
        throw hasStatus(error) ? new GrpcError(error.code, error.details) : error;
      }
      await actOn(method, 'after', request, response);
      return response;
    };
    const unary = Object.keys(definition).filter((method) => !definition[method].responseStream);
    return implement(definition, Object.fromEntries(unary.map((name) => [name, forward(name)])));
  };
  const events = implement(EventsService, {
    subscribe: async (request, call) => {
      const upstream = connect(call.scope, EventsClient, containerd.endpoint);
      for await (const envelope of upstream.stream('subscribe', request)) await call.send(envelope);
    },
  });
  const socket = join(tempDir(scope), 'cri.sock');
  await serve(scope, socket, [
    relay(RuntimeServiceService, RuntimeServiceClient),
    relay(ImageServiceService, ImageServiceClient),
    ...(exits ? [events] : []),
  ]);

  return {
    endpoint: `unix://${socket}`,

    /** Looks at each call, by default on its way in. */
    watch(method: string, act, moment: Moment = 'before') {
      const fault = { method, moment, act, clear: () => faults.delete(fault) };
      faults.add(fault);
      return fault;
    },

    /** Fails the next calls. */
    fail(method: string, moment: Moment, { times = 1 } = {}) {
      const fault = {
        method,
        moment,
        hits: 0,
        clear: () => faults.delete(fault),
        act: () => {
          if (++fault.hits >= times) fault.clear();
          throw new GrpcError(status.INTERNAL, `injected ${method} failure`);
        },
      };
      faults.add(fault);
      return fault;
    },

    /** Holds the next call until `release`. */
    hold(method: string, moment: Moment) {
      let release = () => undefined;
      const released = new Promise<void>((resolve) => (release = resolve));
      const fault = {
        method,
        moment,
        reached: false,
        release,
        act: () => {
          faults.delete(fault);
          fault.reached = true;
          return scope.wait(released, Infinity);
        },
      };
      faults.add(fault);
      return fault;
    },
  };
}

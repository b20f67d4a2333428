import { Gate } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { test } from 'vitest';
import { Scene } from './scene.js';

const GROUP_TIMEOUT_MS = 600_000;

/** Makes one crash of the agent serve all the stories that are under way. */
class Crashes {
  #waiting = [];

  constructor(
    readonly agent,
    public underWay: number,
  ) {}

  join(whileDown = () => undefined) {
    return new Promise<void>((resolve, reject) => {
      this.#waiting.push({ whileDown, resolve, reject });
      void this.#crashIfAllWait();
    });
  }

  leave() {
    this.underWay--;
    void this.#crashIfAllWait();
  }

  async #crashIfAllWait() {
    if (this.underWay === 0 || this.#waiting.length < this.underWay) return;
    const all = this.#waiting.splice(0);
    try {
      await this.agent.kill();
      await Promise.all(
        all.map(async ({ whileDown, reject }) => Promise.resolve().then(whileDown).catch(reject)),
      );
      await this.agent.start();
      for (const { resolve } of all) resolve();
    } catch (error) {
      for (const { reject } of all) reject(error);
    }
  }
}

async function playAll(lab, stories, atOnce) {
  await using scope = testScope();
  const gate = new Gate(atOnce);
  const crashes = new Crashes(lab.agent, stories.length);
  const playing = stories.map(async ({ id, play }) => {
    await using own = scope.child('story', id);
    await gate.enter(own);
    const scene = new Scene(own, lab, id);
    scene.crash = (whileDown) => crashes.join(whileDown);
    try {
      try {
        await play(scene);
      } finally {
        crashes.leave();
      }
      await scene.end();
      return [id, undefined];
    } catch (error) {
      return [id, await scene.explained(error)];
    }
  });
  return new Map(await Promise.all(playing));
}

/**
 * For tests that mostly wait, and so run at the same time. The leak check sees the whole process,
 * so the suite's first test plays all of them, and each then reports its own outcome. Stories
 * that share a crash must all run at once.
 */
export function sideBySide(lab, atOnce = Infinity) {
  const stories = [];
  let failures;
  return (id: string, title: string, play: (scene: Scene) => Promise<unknown>) => {
    const name = `${title} [${id}]`;
    stories.push({ id, name, play });
    test(name, { timeout: GROUP_TIMEOUT_MS }, async ({ task }) => {
      const chosen = task.suite.tasks
        .filter(({ mode }) => mode !== 'skip')
        .map((each) => each.name);
      failures ??= playAll(
        lab,
        stories.filter((story) => chosen.includes(story.name)),
        atOnce,
      );
      const failure = (await failures).get(id);
      if (failure) throw failure;
    });
  };
}

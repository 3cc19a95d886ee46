import os
import shutil

from ansible_collections.farfleet.node.plugins.module_utils.core.host import make_folders
from ansible_collections.farfleet.node.plugins.module_utils.transport import bundle


def give_agent(node, compiled_agent):
    """Give a node the agent's files, and no current agent. They are hard links, so a test must not write to them."""
    home = node.path(bundle.INSTALLED_AGENT).with_name(compiled_agent.name)
    make_folders(home.parent)
    shutil.copytree(compiled_agent, home, copy_function=os.link)

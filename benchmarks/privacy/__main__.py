from benchmarks.plan import main
from benchmarks.privacy import audit, networks, text, utility

if __name__ == "__main__":
    parts = {"small": utility.small_sites, "tables": utility.tables}
    parts |= {"digits": networks.digits, "text": text.topics, "audit": audit.audit}
    main("What privacy costs, and whether its claim holds.", parts)
